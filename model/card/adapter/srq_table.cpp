#include "model/card/adapter/srq_table.h"

namespace uhca::model {

Result<SrqNumber> SrqTable::create(const SrqConfig& config, const PageList& pages) {
  const Record record = TRY(translations_.make_record(config.doorbell_record));
  const Ring ring =
      TRY(translations_.make_ring(pages, u64{1} << (config.log_size + config.log_stride)));
  const u32 number = TRY(translations_.take_number(numbers_, "SRQs", ring.pages));
  Srq& srq = core_.state.srqs[number];
  wipe(srq);
  srq.config = config;
  srq.ring = ring;
  srq.record = record;
  srq.usable.store(true);
  return SrqNumber{number};
}

void SrqTable::arm(SrqNumber number, u16 limit) {
  Srq& srq = core_.state.srq(number);
  srq.below_limit.store(false);
  srq.limit.store(limit);
}

void SrqTable::destroy(SrqNumber number) {
  Srq& srq = core_.state.srq(number);
  srq.usable.store(false);
  core_.engine.quiesce(srq.users.take());
  translations_.release(srq.ring.pages);
  numbers_.give_back(raw(number));
}

void SrqTable::destroy_all() {
  numbers_.for_each([&](u32 number) { destroy(SrqNumber{number}); });
}

void SrqTable::review(u32 number) {
  Srq& srq = core_.state.srqs[number];
  if (numbers_.in_use(number) && srq.below_limit.exchange(false) && srq.limit.exchange(0) != 0) {
    core_.events.queue(QueueEvent::kSrqLimit, number);
  }
}

}  // namespace uhca::model
