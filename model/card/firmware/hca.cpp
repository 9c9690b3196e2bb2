// Bring-up and teardown, and the objects that are only a number.
#include "hw/layout/hca.h"

#include <algorithm>

#include "model/card/firmware/firmware.h"

namespace uhca::model::commands {

using hw::Status;

Checked<> accept(Firmware& /*firmware*/, Exchange /*command*/) { return {}; }

Checked<> enable_hca(Firmware& firmware, Exchange command) {
  TRY(must_be_zero("function_id", hw::EnableHcaIn::FunctionId::get(command.in)));
  firmware.phase = kEnabled;
  return {};
}

Checked<> disable_hca(Firmware& firmware, Exchange command) {
  TRY(must_be_zero("function_id", hw::DisableHcaIn::FunctionId::get(command.in)));
  if (!firmware.pages.held.empty()) {
    return refuse(Status::kBadResourceState, "the driver has yet to take back {} pages",
                  firmware.pages.held.size());
  }
  firmware.phase = kDisabled;
  firmware.issi = 0;
  firmware.current = default_capabilities(firmware.maximum);
  return {};
}

Checked<> query_issi(Firmware& firmware, Exchange command) {
  hw::QueryIssiOut::CurrentIssi::set(command.out, firmware.issi);
  hw::QueryIssiOut::SupportedIssiDw0::set(command.out, 1 << 1);
  return {};
}

Checked<> set_issi(Firmware& firmware, Exchange command) {
  TRY(in_range("current_issi", hw::SetIssiIn::CurrentIssi::get(command.in), 1, 1));
  firmware.issi = 1;
  return {};
}

Checked<> init_hca(Firmware& firmware, Exchange /*command*/) {
  if (firmware.issi == 0) return refuse(Status::kBadSystemState, "SET_ISSI must come first");
  TRY(require_init_pages(firmware));
  firmware.phase = kRunning;
  return {};
}

Checked<> teardown_hca(Firmware& firmware, Exchange command) {
  TRY(must_be_zero("profile", hw::TeardownHcaIn::Profile::get(command.in)));
  firmware.destroy_objects();
  firmware.pages = {.held = std::move(firmware.pages.held)};
  firmware.phase = kEnabled;
  return {};
}

Checked<> query_adapter(Firmware& /*firmware*/, Exchange command) {
  const Bytes adapter = hw::QueryAdapterOut::QueryAdapterStruct::of(command.out);
  hw::QueryAdapterParamBlock::IeeeVendorId::set(adapter, 0x02c9);
  std::ranges::copy(std::string_view("UHCA_MODEL"),
                    hw::QueryAdapterParamBlock::VsdContdPsid::of(adapter).begin());
  return {};
}

Checked<> query_special_contexts(Firmware& /*firmware*/, Exchange command) {
  hw::QuerySpecialContextsOut::ResdLkey::set(command.out, kReservedLkey);
  hw::QuerySpecialContextsOut::NullMkey::set(command.out, kNullKey);
  hw::QuerySpecialContextsOut::DumpFillMkey::set(command.out, kDumpFillKey);
  return {};
}

Checked<> alloc_uar(Firmware& firmware, Exchange command) {
  hw::AllocUarOut::Uar::set(command.out,
                            TRY(firmware.objects->uars.add_numbered(kFirstUar, kMaxUars)));
  return {};
}

Checked<> dealloc_uar(Firmware& firmware, Exchange command) {
  return firmware.objects->uars.remove_numbered(hw::DeallocUarIn::Uar::get(command.in));
}

// Numbers start at 1, so that a field that a driver forgot names nothing.
Checked<> alloc_pd(Firmware& firmware, Exchange command) {
  const u32 count = 1U << firmware.cap<hw::CmdHcaCap::LogMaxPd>();
  hw::AllocPdOut::Pd::set(command.out, TRY(firmware.objects->pds.add_numbered(1, 1 + count)));
  return {};
}

Checked<> dealloc_pd(Firmware& firmware, Exchange command) {
  Objects& objects = *firmware.objects;
  const u32 pd = hw::DeallocPdIn::Pd::get(command.in);
  if (TRY(objects.pds.find(pd))->users != 0) {
    // A UMR WQE moves a key to another PD without telling firmware, so firmware asks the adapter.
    for (auto& [index, key] : objects.keys) {
      if (!key.umr_enabled) continue;
      key.pd = objects.pds.use(firmware.adapter.keys().query(index).pd).value_or(Use());
    }
  }
  return objects.pds.remove_numbered(pd);
}

Checked<> alloc_xrcd(Firmware& firmware, Exchange command) {
  const u32 count = 1U << firmware.cap<hw::CmdHcaCap::LogMaxXrcd>();
  hw::AllocXrcdOut::Xrcd::set(command.out, TRY(firmware.objects->xrcds.add_numbered(1, 1 + count)));
  return {};
}

Checked<> dealloc_xrcd(Firmware& firmware, Exchange command) {
  return firmware.objects->xrcds.remove_numbered(hw::DeallocXrcdIn::Xrcd::get(command.in));
}

}  // namespace uhca::model::commands
