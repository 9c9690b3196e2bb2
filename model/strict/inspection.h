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
  OwnSet<u32> qps_with_losses;     // Some of their receives have one that is not yet reported.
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

  // Runs an action on the records, which must not grow into what is set aside for deregistration
  // and fork. If memory runs out, the program goes on as if it were not strict, and is told so.
  template <class Action>
  void attempt(Action action) noexcept {
    if (has_given_up_) return;
    if (!reserve_own_memory()) return give_up();
    try {
      action();
    } catch (const std::exception&) {
      give_up();
    }
  }

  // Reports what the engine has noted for the context's QPs since the last time.
  static void review_incidents(ContextRecord& context);
  // Finishes and checks the context's requests, before the context or the process ends.
  void conclude(ContextRecord& context, bool exiting);
  // Ends the loans of memory in the range that `wanted` accepts, and sees to their reports.
  template <class Wanted>
  void take_back(Range range, Wanted wanted, hw::Misuse kind, std::string_view action) {
    const auto at_risk = [&](const Work& work) { return wanted(work) && is_live(work); };
    std::optional<hw::CallSite> site;
    while (Work* work = loans.recall(range, at_risk)) {
      if (!site) site = work->driver->call_site();
      note_loss(*work, {kind, {action, *site}});
    }
  }
  bool has_nothing_for_polls() const {
    return sends.is_idle() && std::ranges::all_of(contexts, [](const auto& each) {
             return each.second->qps_with_losses.empty();
           });
  }
  // Reports the losses of a QP's receives, since the program is using the QP.
  static void report_lost_receives(ContextRecord& context, u32 qp);

  const Liberties liberties;
  Loans loans;
  Sends sends{loans, liberties};
  OwnMap<const hw::InspectedDriver*, ContextRecord*> contexts;
  u64 qps_made = 0;
  std::atomic<bool> idle = true;  // A poll has nothing to do. This can be read without the lock.

 private:
  explicit Inspection(u64 seed) : liberties(seed) {}
  bool is_live(const Work& work) const;
  void note_loss(Work& work, const Loss& loss);
  void give_up();
  static void on_free(u64 address, u64 length, const char* how) noexcept;
  static void on_exit() noexcept;

  bool has_given_up_ = false;
  u32 owner_ = process_identity();
};

}  // namespace uhca::model
