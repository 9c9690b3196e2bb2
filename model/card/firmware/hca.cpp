// Bring-up and teardown, and the objects that are only a number.
#include "hw/layout/hca.h"

#include "model/card/firmware/firmware.h"

namespace uhca::model {

using hw::Status;

Checked<> Firmware::accept(Exchange /*command*/) { return {}; }

Checked<> Firmware::enable_hca(Exchange command) {
  TRY(must_be_zero("function_id", hw::EnableHcaIn::FunctionId::get(command.in)));
  phase = kEnabled;
  return {};
}

Checked<> Firmware::disable_hca(Exchange command) {
  TRY(must_be_zero("function_id", hw::DisableHcaIn::FunctionId::get(command.in)));
  if (!pages.held.empty()) {
    return refuse(Status::kBadResourceState, "the driver has yet to take back {} pages",
                  pages.held.size());
  }
  phase = kDisabled;
  issi = 0;
  current = default_capabilities(maximum);
  return {};
}

Checked<> Firmware::query_issi(Exchange command) {
  hw::QueryIssiOut::CurrentIssi::set(command.out, issi);
  hw::QueryIssiOut::SupportedIssiDw0::set(command.out, 1 << 1);
  return {};
}

Checked<> Firmware::set_issi(Exchange command) {
  TRY(must_be("current_issi", hw::SetIssiIn::CurrentIssi::get(command.in), 1));
  issi = 1;
  return {};
}

Checked<> Firmware::init_hca(Exchange /*command*/) {
  if (issi == 0) return refuse(Status::kBadSystemState, "SET_ISSI must come first");
  TRY(require_pages(*this, kBootPages + kInitPages));
  phase = kRunning;
  return {};
}

Checked<> Firmware::teardown_hca(Exchange command) {
  TRY(must_be_zero("profile", hw::TeardownHcaIn::Profile::get(command.in)));
  destroy_objects();
  restore_port();
  pages = {.held = std::move(pages.held), .busy = true};
  phase = kEnabled;
  return {};
}

Checked<> Firmware::query_adapter(Exchange command) {
  const Bytes block = hw::QueryAdapterOut::QueryAdapterStruct::of(command.out);
  hw::QueryAdapterParamBlock::IeeeVendorId::set(block, 0x02c9);
  hw::QueryAdapterParamBlock::VsdContdPsid::set(block, kBoardId);
  return {};
}

Checked<> Firmware::query_special_contexts(Exchange command) {
  hw::QuerySpecialContextsOut::ResdLkey::set(command.out, kReservedLkey);
  hw::QuerySpecialContextsOut::NullMkey::set(command.out, kNullKey);
  hw::QuerySpecialContextsOut::DumpFillMkey::set(command.out, kDumpFillKey);
  return {};
}

Checked<> Firmware::alloc_uar(Exchange command) {
  return command.made(TRY(objects.uars.add_numbered(kFirstUar, kMaxUars)));
}

Checked<> Firmware::dealloc_uar(Exchange command) {
  return objects.uars.remove_numbered(command.object());
}

// Numbers start at 1, so that a field that a driver forgot names nothing.
Checked<> Firmware::alloc_pd(Exchange command) {
  const u32 count = 1U << cap<hw::CmdHcaCap::LogMaxPd>();
  return command.made(TRY(objects.pds.add_numbered(1, 1 + count)));
}

Checked<> Firmware::dealloc_pd(Exchange command) {
  const u32 pd = command.object();
  if (TRY(objects.pds.find(pd))->users != 0) {
    // A UMR WQE moves a key to another PD without telling firmware, so firmware asks the adapter.
    for (auto& [index, key] : objects.keys) {
      if (!key.umr_enabled) continue;
      key.pd = objects.pds.use(adapter.keys().query(index).pd).value_or(Use());
    }
  }
  return objects.pds.remove_numbered(pd);
}

Checked<> Firmware::alloc_xrcd(Exchange command) {
  const u32 count = 1U << cap<hw::CmdHcaCap::LogMaxXrcd>();
  return command.made(TRY(objects.xrcds.add_numbered(1, 1 + count)));
}

Checked<> Firmware::dealloc_xrcd(Exchange command) {
  return objects.xrcds.remove_numbered(command.object());
}

}  // namespace uhca::model
