// A build with -Dmodel=disabled links this file in place of model/backend/.
#include "software/backend.h"
#include "software/bus.h"

namespace uhca::software {

Result<std::unique_ptr<hw::Bus>> open_bus(hw::BusGrant /*grant*/) {
  return fail(EOPNOTSUPP,
              "this is a software card, and this provider was built without the model: run the "
              "program with a uhca that was built with -Dmodel=enabled");
}

Result<std::unique_ptr<hw::Inspector>> open_inspector(hw::Bus& /*bus*/,
                                                      hw::InspectedDriver& /*driver*/,
                                                      u64 /*seed*/) {
  return fail(EOPNOTSUPP, "--strict needs a software card: unset UHCA_STRICT");
}

Result<bool> implies_ethernet(std::string_view /*quirks*/) { return false; }

Result<Plan> make_plan(const Options& /*options*/) {
  return fail(EOPNOTSUPP,
              "this uhca was built without the model, so it has no software fabric: drive a real "
              "card with --vfio on `uhca up` or `uhca selftest`, or build with -Dmodel=enabled");
}

}  // namespace uhca::software
