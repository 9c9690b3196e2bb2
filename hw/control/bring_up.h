// From a started command queue to a running HCA, and back.
#pragma once

#include "hw/control/firmware_pages.h"
#include "hw/control/options.h"
#include "hw/device_info.h"

namespace uhca::hw {

Result<DeviceInfo> bring_up(OwnerBus& bus, CommandChannel& commands, FirmwarePages& pages,
                            DeviceOptions& options);
Result<> tear_down(CommandChannel& commands, FirmwarePages& pages, const DeviceOptions& options);

Result<bool> port_has_smi(CommandChannel& commands, const DeviceInfo& info, u8 port);

}  // namespace uhca::hw
