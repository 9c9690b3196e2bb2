// The sets of Q counters. The adapter does the counting.
#include "hw/layout/q_counter.h"
#include "model/card/firmware/firmware.h"

namespace uhca::model {

// Numbers start at 1, because a QP whose context has zero is counted nowhere.
Checked<> Firmware::alloc_q_counter(Exchange command) {
  const u32 set = TRY(objects.counter_sets.add_numbered(1, 1 + cap<hw::CmdHcaCap::MaxQpCnt>()));
  adapter.read_counters(set, true);
  hw::AllocQCounterOut::CounterSetId::set(command.out, set);
  return {};
}

// A QP may still name the set: Linux frees a set first if it cannot move a failed QP to another.
Checked<> Firmware::dealloc_q_counter(Exchange command) {
  return objects.counter_sets.remove_numbered(hw::DeallocQCounterIn::CounterSetId::get(command.in));
}

Checked<> Firmware::query_q_counter(Exchange command) {
  using In = hw::QueryQCounterIn;
  using Out = hw::QueryQCounterOut;
  using enum QCounter;
  const u32 set = In::CounterSetId::get(command.in);
  TRY(objects.counter_sets.find(set));
  const QCounts counts = adapter.read_counters(set, In::Clear::get(command.in) != 0);
  const Bytes out = command.out;
  Out::RxWriteRequests::set(out, counts[raw(kWriteRequests)]);
  Out::RxReadRequests::set(out, counts[raw(kReadRequests)]);
  Out::RxAtomicRequests::set(out, counts[raw(kAtomicRequests)]);
  Out::OutOfBuffer::set(out, counts[raw(kOutOfBuffer)]);
  Out::OutOfSequence::set(out, counts[raw(kOutOfSequence)]);
  Out::DuplicateRequest::set(out, counts[raw(kDuplicateRequests)]);
  Out::RespLocalLengthError::set(out, counts[raw(kResponderLengthErrors)]);
  Out::RespRemoteAccessErrors::set(out, counts[raw(kResponderAccessErrors)]);
  Out::RespCqeError::set(out, counts[raw(kFailedReceives)]);
  Out::RespCqeFlushError::set(out, counts[raw(kFlushedReceives)]);
  Out::RnrNakRetryErr::set(out, counts[raw(kRnrRetries)]);
  Out::PacketSeqErr::set(out, counts[raw(kSequenceNakRetries)]);
  Out::ImpliedNakSeqErr::set(out, counts[raw(kImpliedNakRetries)]);
  Out::LocalAckTimeoutErr::set(out, counts[raw(kTimeoutRetries)]);
  Out::ReqCqeError::set(out, counts[raw(kFailedSends)]);
  Out::ReqCqeFlushError::set(out, counts[raw(kFlushedSends)]);
  Out::ReqRemoteInvalidRequest::set(out, counts[raw(kRemoteInvalidRequests)]);
  Out::ReqRemoteAccessErrors::set(out, counts[raw(kRemoteAccessErrors)]);
  Out::ReqRnrRetriesExceeded::set(out, counts[raw(kRnrRetriesExceeded)]);
  Out::ReqTransportRetriesExceeded::set(out, counts[raw(kRetriesExceeded)]);
  return {};
}

}  // namespace uhca::model
