// The registers and counters of an Ethernet port.
#pragma once

#include "hw/layout/port.h"
#include "model/card/firmware/firmware.h"

namespace uhca::model {

// These serve PMTU, PTYS, PAOS, PFCC and Ethernet's groups of PPCNT, and refuse any other.
Checked<> read_ethernet_register(Firmware& firmware, hw::RegisterId id, Bytes contents);
Checked<> write_ethernet_register(Firmware& firmware, hw::RegisterId id, ConstBytes contents);

// Fills in the plain frames' part of QUERY_VPORT_COUNTER's reply, and takes them out of the port's
// counters. What remains there is RoCE.
void report_frame_counts(Firmware& firmware, PortCounters& port, Bytes out);

}  // namespace uhca::model
