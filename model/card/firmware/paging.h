// What a driver sees of on-demand paging: its capabilities and the events of page faults.
#pragma once

#include "model/card/firmware/firmware.h"

namespace uhca::model {

void describe_paging(CapabilitySet& maximum);
Checked<> choose_paging(Bytes current, ConstBytes most, ConstBytes wanted);

// Posts the event. If no queue takes such events, nobody can resolve the fault, and it fails.
void report_page_fault(EventQueues& events, Adapter& adapter, const PageFault& fault);

}  // namespace uhca::model
