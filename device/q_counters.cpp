#include "device/q_counters.h"

#include "hw/command.h"
#include "hw/layout/q_counter.h"

namespace uhca::device {

Result<std::vector<std::pair<std::string_view, u32>>> query_q_counters(hw::Device& device,
                                                                       u8 port) {
  using Cap = hw::CmdHcaCap;
  using In = hw::QueryQCounterIn;
  using Out = hw::QueryQCounterOut;
  const hw::DeviceInfo& info = device.info();
  std::vector<std::pair<std::string_view, u32>> counters;
  if (!info.has_q_counters()) return counters;
  const hw::Reply reply =
      TRY(hw::Command<In>().set<In::CounterSetId>(info.counter_set(port)).run(device));

  counters = {{"rx_write_requests", Out::RxWriteRequests::get(reply)},
              {"rx_read_requests", Out::RxReadRequests::get(reply)},
              {"rx_atomic_requests", Out::RxAtomicRequests::get(reply)},
              {"out_of_buffer", Out::OutOfBuffer::get(reply)}};
  if (Cap::OutOfSeqCnt::get(info.general_caps) != 0) {
    counters.emplace_back("out_of_sequence", Out::OutOfSequence::get(reply));
  }
  if (Cap::RetransmissionQCounters::get(info.general_caps) != 0) {
    counters.insert(counters.end(),
                    {{"duplicate_request", Out::DuplicateRequest::get(reply)},
                     {"rnr_nak_retry_err", Out::RnrNakRetryErr::get(reply)},
                     {"packet_seq_err", Out::PacketSeqErr::get(reply)},
                     {"implied_nak_seq_err", Out::ImpliedNakSeqErr::get(reply)},
                     {"local_ack_timeout_err", Out::LocalAckTimeoutErr::get(reply)}});
  }
  if (Cap::EnhancedErrorQCounters::get(info.general_caps) != 0) {
    counters.insert(counters.end(),
                    {{"resp_local_length_error", Out::RespLocalLengthError::get(reply)},
                     {"resp_cqe_error", Out::RespCqeError::get(reply)},
                     {"req_cqe_error", Out::ReqCqeError::get(reply)},
                     {"req_remote_invalid_request", Out::ReqRemoteInvalidRequest::get(reply)},
                     {"req_remote_access_errors", Out::ReqRemoteAccessErrors::get(reply)},
                     {"resp_remote_access_errors", Out::RespRemoteAccessErrors::get(reply)},
                     {"resp_cqe_flush_error", Out::RespCqeFlushError::get(reply)},
                     {"req_cqe_flush_error", Out::ReqCqeFlushError::get(reply)}});
  }
  return counters;
}

}  // namespace uhca::device
