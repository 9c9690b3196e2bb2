// Q counters: sets of counters of the transport's events. Each QP's context names one set.
#pragma once

#include "hw/layout/command.h"

namespace uhca::hw {

struct AllocQCounterOut : Sized<0x10> {
  using CounterSetId = Field<0x58, 8>;
};

struct AllocQCounterIn : Input<Opcode::kAllocQCounter, 0x10, AllocQCounterOut> {};

struct DeallocQCounterIn : Input<Opcode::kDeallocQCounter, 0x10> {
  using CounterSetId = Field<0x58, 8>;
};

struct QueryQCounterOut : Sized<0x100> {
  using RxWriteRequests = Field<0x80, 32>;
  using RxReadRequests = Field<0xc0, 32>;
  using RxAtomicRequests = Field<0x100, 32>;
  using OutOfBuffer = Field<0x180, 32>;
  using OutOfSequence = Field<0x1c0, 32>;
  using DuplicateRequest = Field<0x200, 32>;
  using RnrNakRetryErr = Field<0x240, 32>;
  using PacketSeqErr = Field<0x280, 32>;
  using ImpliedNakSeqErr = Field<0x2c0, 32>;
  using LocalAckTimeoutErr = Field<0x300, 32>;
  using ReqRnrRetriesExceeded = Field<0x380, 32>;
  using RespLocalLengthError = Field<0x3c0, 32>;
  using RespCqeError = Field<0x480, 32>;
  using ReqCqeError = Field<0x4a0, 32>;
  using ReqRemoteInvalidRequest = Field<0x500, 32>;
  using ReqRemoteAccessErrors = Field<0x540, 32>;
  using RespRemoteAccessErrors = Field<0x560, 32>;
  using ReqTransportRetriesExceeded = Field<0x5a0, 32>;
  using RespCqeFlushError = Field<0x5e0, 32>;
  using ReqCqeFlushError = Field<0x600, 32>;
};

struct QueryQCounterIn : Input<Opcode::kQueryQCounter, 0x20, QueryQCounterOut> {
  using Clear = Field<0xc0, 1>;
  using CounterSetId = Field<0xf8, 8>;
};

}  // namespace uhca::hw
