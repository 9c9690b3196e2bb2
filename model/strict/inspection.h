// All that a process's inspectors know, and what they find that concerns no single verb.
#pragma once

#include "model/memory/program/attachment.h"
#include "model/strict/sends.h"

namespace uhca::model {

// The queues of one context.
struct ContextRecord {
  using ReceiveKey = std::pair<hw::ReceiveQueueId, u16>;  // The second is the WQE's counter.

  Attachment& attachment;
  AdapterState& adapter;
  hw::InspectedDriver& driver;
  OwnMap<u32, SendRecord> qps;
  OwnMap<ReceiveKey, LentReceive> receives;
  OwnMap<u32, u32> xrc_srqs;       // The key is the user index, by which a CQE names the SRQ.
  std::atomic<u32> incidents = 0;  // FabricState::incidents had this value at the last review.

  bool has_news() const { return incidents != attachment.arena().fabric().incidents; }
};

class Inspection {
 public:
  // These two need the ProcessLock. A forked child starts afresh, and leaves its parent's records.
  static Inspection& of_this_process(u64 seed);
  static Inspection* current();

  // This needs no lock. It has the shim report what the program frees, and prepares for its exit.
  static void watch_program();

  // Reports what the engine has noted for the context's QPs since the last time.
  static void review_incidents(ContextRecord& context);
  // Finishes and checks the context's requests, before the context or the process ends.
  void conclude(ContextRecord& context, bool exiting);
  // Returns one request whose QP is alive, and that has lent memory in the range.
  template <class Wanted>
  Work* recall(Range range, Wanted wanted) {
    return loans.recall(range, [&](const Work& work) { return wanted(work) && is_live(work); });
  }

  const Liberties liberties;
  Loans loans;
  Sends sends{loans, liberties};
  OwnMap<const hw::InspectedDriver*, ContextRecord*> contexts;
  u64 qps_made = 0;
  std::atomic<bool> idle = true;  // A poll has nothing to do. This can be read without the lock.

 private:
  explicit Inspection(u64 seed) : liberties(seed) {}
  bool is_live(const Work& work) const;
  static void on_free(u64 address, u64 length, const char* how) noexcept;
  static void on_exit() noexcept;

  u32 owner_ = process_identity();
};

}  // namespace uhca::model
