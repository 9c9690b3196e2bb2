#include "ipc/client/open_bus.h"

#include "hw/vfio/vfio.h"
#include "model/card/program_bus.h"

namespace uhca::ipc {

Result<std::unique_ptr<hw::Bus>> open_bus(hw::BusGrant grant) {
  if (grant.kind == hw::BusKind::kModel) return model::open_bus(std::move(grant));
  if (grant.kind == hw::BusKind::kVfio) return hw::open_vfio_client(std::move(grant));
  return fail(EPROTO, "the daemon granted a bus of unknown kind {}", raw(grant.kind));
}

}  // namespace uhca::ipc
