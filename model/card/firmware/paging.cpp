#include "model/card/firmware/paging.h"

#include "hw/layout/paging.h"

namespace uhca::model {
namespace {

using hw::OdpCap;
using Can = hw::OdpPerTransportServiceCap;

void allow_reliable_paging(Bytes caps) {
  Can::Send::set(caps, true);
  Can::Write::set(caps, true);
  Can::Read::set(caps, true);
  Can::Atomic::set(caps, true);
  Can::SrqReceive::set(caps, true);
}

bool is_remote(PageFault::Kind kind) { return (raw(kind) & hw::kFaultOfRdma) != 0; }
bool is_requesters(u32 type) { return (type & hw::kFaultOfRequester) != 0; }

EventEntry page_fault_entry(const PageFault& fault) {
  EventEntry entry(hw::EventType::kPageFault, is_remote(fault.kind) ? 1 : 0);
  const Bytes data = hw::Eqe::EventData::of(entry.bytes());
  const u32 type = u32{raw(fault.kind)} << 24;
  const be16 packet_bytes{static_cast<u16>(fault.packet_bytes)};
  if (is_remote(fault.kind)) {
    const hw::RdmaFaultData event{.rkey = be32{fault.rkey},
                                  .packet_bytes = packet_bytes,
                                  .length = be32{fault.length},
                                  .address = be64{fault.address},
                                  .type_and_token = be32{type | fault.token}};
    std::ranges::copy(bytes_of(event).first(data.size()), data.begin());
  } else {
    const hw::WqeFaultData event{.wqe = be16{fault.wqe},
                                 .packet_bytes = packet_bytes,
                                 .token = be32{fault.token},
                                 .type_and_queue = be32{type | fault.queue}};
    std::ranges::copy(bytes_of(event), data.begin());
  }
  return entry;
}

}  // namespace

// As on a ConnectX, UC has no paging and UD only sends, because a message that meets a fault at its
// responder is lost.
void describe_paging(CapabilitySet& maximum) {
  hw::CmdHcaCap::Pg::set(maximum.general, true);
  const Bytes caps = maximum.paging;
  allow_reliable_paging(OdpCap::RcOdpCaps::of(caps));
  allow_reliable_paging(OdpCap::XrcOdpCaps::of(caps));
  allow_reliable_paging(OdpCap::DcOdpCaps::of(caps));
  Can::Receive::set(OdpCap::RcOdpCaps::of(caps), true);
  Can::Send::set(OdpCap::UdOdpCaps::of(caps), true);
}

Checked<> choose_paging(Bytes current, ConstBytes most, ConstBytes wanted) {
  for (size_t byte = 0; byte < OdpCap::kBytes; ++byte) {
    if ((wanted[byte] & ~most[byte]) != 0) {
      return refuse(hw::Status::kBadParameter, "byte {:#x} of odp_cap asks for {:#x}, of {:#x}",
                    byte, wanted[byte], most[byte]);
    }
    current[byte] = wanted[byte];
  }
  return {};
}

void report_page_fault(EventQueues& events, Adapter& adapter, const PageFault& fault) {
  if (events.anyone_wants(hw::EventType::kPageFault)) return events.post(page_fault_entry(fault));
  adapter.resume_after_fault(fault.token, is_requesters(raw(fault.kind)), true);
}

// The answer may come after its QP has been reset or destroyed, and then does nothing.
Checked<> Firmware::page_fault_resume(Exchange command) {
  using In = hw::PageFaultResumeIn;
  adapter.resume_after_fault(In::Token::get(command.in),
                             is_requesters(In::PageFaultType::get(command.in)),
                             In::Error::get(command.in) != 0);
  return {};
}

}  // namespace uhca::model
