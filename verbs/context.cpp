#include "verbs/context.h"

#include "hw/layout/caps.h"
#include "hw/layout/hca.h"
#include "hw/layout/interface.h"

namespace uhca::verbs {

Result<std::unique_ptr<Context>> Context::open(Host& host) {
  if (hw::CmdHcaCap::CqeVersion::get(host.info().general_caps) != 1) {
    return fail(EOPNOTSUPP, "the device's CQEs carry no user index; update its firmware");
  }
  std::unique_ptr<Context> context(new Context(host));
  describe_paging(host.bus(), context->capabilities_.device);
  context->uar_object_ =
      TRY(FirmwareObject::create<hw::DeallocUarIn>(host, hw::Command<hw::AllocUarIn>()));
  context->uar_ = TRY(host.bus().map_uar(context->uar_object_.number()));
  if (const u32 key = context->capabilities_.null_key; key != 0) {
    context->keys_.add(key, 0, ~u64{0}, {KeyDirectory::Backing::kNothing, 0});
  }
  return context;
}

Result<> Context::check_port(u32 port) const {
  if (port >= 1 && port <= limits().phys_port_cnt) return {};
  return fail(EINVAL, "there is no port {}; the device's ports are 1 to {}", port,
              limits().phys_port_cnt);
}

u64 Context::read_clock() const {
  const u64 before = bus().read32(hw::kInternalTimerOffset);
  u64 low = bus().read32(hw::kInternalTimerOffset + 4);
  const u64 high = bus().read32(hw::kInternalTimerOffset);
  if (high != before) low = bus().read32(hw::kInternalTimerOffset + 4);  // it wrapped in between
  return high << 32 | low;
}

}  // namespace uhca::verbs
