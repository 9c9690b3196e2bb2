#include "verbs/domain.h"

#include "hw/layout/hca.h"

namespace uhca::verbs {

Result<std::unique_ptr<Pd>> Pd::create(Context& context) {
  auto object =
      TRY(FirmwareObject::create<hw::DeallocPdIn>(context.host(), hw::Command<hw::AllocPdIn>()));
  return std::unique_ptr<Pd>(new Pd(context, std::move(object)));
}

Result<> Pd::destroy() {
  TRY(check_unused("MRs, windows, QPs, SRQs, address handles or parent domains"));
  return object_.destroy();
}

Result<std::unique_ptr<Xrcd>> Xrcd::open(Context& context, const XrcdRequest& request) {
  if ((context.limits().device_cap_flags & IBV_DEVICE_XRC) == 0) {
    return fail(EOPNOTSUPP, "the device has no XRC");
  }
  const u32 number = TRY(context.host().open_xrcd(request));
  return std::unique_ptr<Xrcd>(
      new Xrcd(FirmwareObject::own<hw::DeallocXrcdIn>(context.host(), number)));
}

Result<> Xrcd::destroy() {
  TRY(check_unused("SRQs or QPs"));
  return object_.destroy();
}

}  // namespace uhca::verbs
