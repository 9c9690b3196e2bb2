// A request *lends* its buffer to the card until the program has polled its completion. This keeps
// a process's loans, and finds what the program does to that memory too soon.
#pragma once

#include "model/strict/send_record.h"

namespace uhca::model {

// How the program has taken back a buffer that it had lent.
struct Loss {
  hw::Misuse kind;
  hw::Deed deed;  // It is empty if no call was seen to do it.
};

struct LentReceive : Work {
  // Many programs end by freeing buffers that are still posted, when no message will come any more.
  // So that is only noted here, and reported if the program goes on to use the queue.
  std::optional<Loss> loss;
};

class Loans {
 public:
  // The work's role and pieces are set. It must stay where it is until its loan ends.
  void begin(Work& work);
  void end(Work& work);

  // Returns a READ or an atomic whose result has yet to arrive in the range, and that `wanted`
  // accepts.
  template <class Wanted>
  const Work* find_result(Range range, Wanted wanted) const {
    return indices_[raw(Work::Role::kResult)].find(range, WorkIndex::Among::kNewest, wanted);
  }
  // Says whether another request, of this role, has lent any of the same memory.
  bool overlaps(const Work& work, Work::Role role) const;

  // Ends, and returns, one loan of memory in the range that `wanted` accepts.
  template <class Wanted>
  Work* recall(Range range, Wanted wanted) {
    for (const WorkIndex& index : indices_) {
      if (Work* work = index.find(range, WorkIndex::Among::kAll, wanted)) {
        end(*work);
        return work;
      }
    }
    return nullptr;
  }

  // Reports a buffer whose bytes are no longer those that were posted.
  void check_unchanged(Worker& worker, const SendRecord& record, Send& send);
  // Does that for an earlier request whose buffer is about to be lent again, for a result.
  void check_sources_under(Worker& worker, const SendRecord& record, const Send& result);

 private:
  void check_result(Worker& worker, const SendRecord& record, Send& send) const;

  std::array<WorkIndex, 3> indices_;  // There is one for each role.
};

void report_loss(const Work& work, const Loss& loss);

}  // namespace uhca::model
