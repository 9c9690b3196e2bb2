// Staging: a SEND to memory that only a system call reaches goes through shared memory instead.
//
// A CQ's *stage* is a ring of slots in the arena, one for each of the next few CQEs. The sender
// fills the slot and writes the CQE *withheld*, so the poller stops there and the CQ keeps its
// order. To *land* the message is to copy it home and make the CQE valid. The receiver's poll does
// that, or else whoever needs it done: a later request on the QP, the daemon, or the receiver
// before it changes its mappings. So a slot's addresses stay good for as long as its CQE is
// withheld.
//
// A slot is free once its CQE has been polled. Only the holder of Cq::landing lands, and landing a
// message again before its CQE is valid changes nothing, so anyone can take over a void claim.
#pragma once

#include "model/memory/buffer.h"
#include "model/transport/rings/completion.h"

namespace uhca::model {

// For a longer message, the system call costs less than the second copy.
inline constexpr u32 kMostStagedBytes = 16 << 10;
inline constexpr u32 kLogMostStageSlots = 8;

struct StagedPart {
  u64 address : 48;  // This is an address in the receiver.
  u64 length : 16;
};

// Its size is no power of two, which would crowd all slots into the same sets of a cache.
struct alignas(64) StageSlot {
  std::array<StagedPart, 4> parts;  // The list ends at the first part whose length is zero.
  std::array<u8, kMostStagedBytes> payload;
};

struct StageView {
  StageSlot* first = nullptr;
  u32 slots = 0;

  StageSlot& slot(u32 cqe_index) const { return first[cqe_index & (slots - 1)]; }
};

// Returns the window of the process that polls the CQ.
inline u32 owner_of(const Cq& cq) { return window_of(cq.record.iova); }

// Returns the CQ's stage, or a view with no slots if senders may not add to one now. The worker
// must have joined the CQ's users.
StageView open_stage(Worker& worker, const Cq& cq);

class StagedMessage {
 public:
  // Says whether bytes `start` to `end` of a receive can be staged. If they could be but for the
  // want of a stage, it asks the daemon for one.
  bool plan(Worker& worker, AdapterState& adapter, Cq& cq, const Buffer& receive, u32 start,
            u32 end);

  // Fills the slot of the writer's CQE with `head` and then `rest`. Returns kEmpty if that
  // slot is in use.
  Step write(Worker& worker, const CqWriter<AnyRing>& writer, ConstBytes head,
             const Buffer& rest) const;

 private:
  StageView stage_;
  decltype(StageSlot::parts) parts_{};
  u32 length_ = 0;
};

// If a stream has filled the stage, this gives the poller a moment to make room. The system call
// would take as long, and would hold the poller up too.
void await_free_slot(Worker& worker, const AdapterState& adapter, const Cq& cq);

struct Landing {
  u32 most = ~0U;  // Only this many of the next CQEs are wanted.
  // The receiver has already given up these addresses.
  u64 lost_start = 0;
  u64 lost_end = 0;
};

bool has_withheld(Worker& worker, AdapterState& adapter, const Cq& cq);

// Lands the messages that are on the CQ's stage.
Step land_staged(Worker& worker, AdapterState& adapter, Cq& cq, const Landing& landing = {});

// Does the same for a worker of the CQ's owner that is outside the engine, and takes the claim from
// a holder that keeps it waiting.
void insist_on_landing(Worker& worker, AdapterState& adapter, Cq& cq, const Landing& landing);

}  // namespace uhca::model
