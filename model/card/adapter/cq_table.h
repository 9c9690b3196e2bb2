// Completion queues, and their events.
#pragma once

#include "model/card/adapter/stage_table.h"
#include "model/card/adapter/translations.h"

namespace uhca::model {

class CqTable {
 public:
  CqTable(Core& core, Translations& translations) : core_(core), translations_(translations) {}

  Result<CqNumber> create(const CqConfig& config, const PageList& ring);
  // Ends the old ring with a resize CQE. It gives EINVAL if the unpolled entries will not fit.
  Result<> resize(CqNumber number, const CqConfig& config, const PageList& ring);
  u32 producer_counter(CqNumber number) {
    return core_.state.cq(number).claim.word.load().counter();
  }
  void moderate(CqNumber number, CqModeration moderation);
  void never_stage(CqNumber number) { stages_.forbid(raw(number)); }
  void destroy(CqNumber number);
  void destroy_all();

  // Sends the CQ's completion event if one is due, and opens its stage if one is wanted.
  void review(u32 number);
  void review_all();

 private:
  struct Moderator {
    CqModeration limits;
    EventLoop::Handle timer;
  };

  std::optional<u32> settled_producer(Cq& cq);
  void fire(u32 number);

  Core& core_;
  Translations& translations_;
  StageTable stages_{core_};
  NumberPool numbers_{1, 1 << kLogMaxCqs};
  std::unordered_map<u32, Moderator> moderators_;
};

}  // namespace uhca::model
