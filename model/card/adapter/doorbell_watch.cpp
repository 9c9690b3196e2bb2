#include "model/card/adapter/doorbell_watch.h"

#include "hw/doorbell.h"
#include "model/transport/rings/event.h"

namespace uhca::model {
namespace {

// A program takes turns with the first BlueFlame registers.
constexpr std::array<u32, 4> kSendRegisters{hw::kUarSendDoorbell, hw::kUarSendDoorbell + 0x100,
                                            hw::kUarSendDoorbell + 0x200,
                                            hw::kUarSendDoorbell + 0x300};

bool take_doorbell(Bytes page, u32 offset) {
  const std::atomic_ref word(*reinterpret_cast<u64*>(&page[offset]));
  return word.load(std::memory_order_relaxed) != 0 && word.exchange(0) != 0;
}

// Reads the second words of doorbell records. Those in a program's own memory take a system call,
// so it copies a page of them at a time.
class RecordReader {
 public:
  explicit RecordReader(Core& core) : core_(core) {}

  std::optional<u32> second_word(const Record& record) {
    if (u32 value = 0; record.direct != ArenaAddress{}) {
      read_record(core_.worker, core_.state, record, 1, value);
      return value;
    }
    const u64 address = raw(record.iova) + sizeof(u32);
    const Iova page{align_down(address, kPageSize)};
    if (std::exchange(page_, page) != page) readable_ = read(page);
    return readable_ ? std::optional(load_be<u32>(&bytes_[address % kPageSize])) : std::nullopt;
  }

  // Says whether a record that could not be read may yet come back, as one that is gone will not.
  bool was_held_off() const { return held_off_; }

 private:
  // Other doorbells do not wait for a page that its process is holding.
  bool read(Iova page) {
    const auto* entry = core_.worker.arena().page_entry(page);
    Step step = Step::kBusy;
    if (entry == nullptr || !entry->load().held)
      step = core_.engine.insist([&] { return dma_read(core_.worker, core_.state, page, bytes_); });
    if (step == Step::kDone) return true;
    held_off_ |= step != Step::kRefused || core_.worker.fault.cause == Cause::kOwnerHalted;
    return false;
  }

  Core& core_;
  Iova page_{};
  bool readable_ = false;
  bool held_off_ = false;
  std::array<u8, kPageSize> bytes_;
};

}  // namespace

void DoorbellPoller::add(DoorbellWatch& watch) {
  watches_.insert(&watch);
  pace_.start();
  timer_ = loop_.after(PollPace::kShortestPause, [this] { look(); });
}

void DoorbellPoller::look() {
  bool rung = false;
  for (DoorbellWatch* watch : watches_) rung |= watch->look();
  // A program on another CPU may have answered meanwhile, and need not wait out a pause.
  if (rung) std::ranges::for_each(watches_, &DoorbellWatch::look);
  std::erase_if(watches_, [](const DoorbellWatch* watch) { return watch->empty(); });
  if (watches_.empty()) return pace_.stop();
  timer_ = loop_.after(pace_.next_pause(rung, Clock::now()), [this] { look(); });
}

void DoorbellWatch::take_requests() {
  AdapterState& state = core_.state;
  state.qps_to_watch.drain([&](u32 number) {
    const Qp& qp = state.qps[number];
    if (!qp.config.has_send_queue) return;
    uars_[qp.config.uar % kMaxUars].qps.emplace(qp.record.iova, number);
    poller_.add(*this);
  });
  state.cqs_to_watch.drain([&](u32 number) {
    const Cq& cq = state.cqs[number];
    cqs_.never_stage(CqNumber{number});
    uars_[cq.config.uar % kMaxUars].cqs.emplace(cq.record.iova, number);
    poller_.add(*this);
  });
}

void DoorbellWatch::forget(const Qp& qp) {
  core_.state.qps_to_watch.remove(qp.number);
  const auto found = uars_.find(qp.config.uar);
  if (found == uars_.end()) return;
  found->second.qps.erase({qp.record.iova, qp.number});
  if (found->second.qps.empty() && found->second.cqs.empty()) uars_.erase(found);
}

void DoorbellWatch::forget(CqNumber number) {
  core_.state.cqs_to_watch.remove(raw(number));
  const Cq& cq = core_.state.cq(number);
  const auto found = uars_.find(cq.config.uar);
  if (found == uars_.end()) return;
  found->second.cqs.erase({cq.record.iova, raw(number)});
  if (found->second.qps.empty() && found->second.cqs.empty()) uars_.erase(found);
}

void DoorbellWatch::forget_all() {
  core_.state.cqs_to_watch.drain([](u32) {});
  uars_.clear();
}

bool DoorbellWatch::look() {
  bool any = false;
  for (auto& [uar, queues] : uars_) {
    const Bytes page = core_.state.uar_pages[uar];
    bool sends = false;
    for (const u32 offset : kSendRegisters) sends |= take_doorbell(page, offset);
    const bool arms = take_doorbell(page, hw::kUarCqDoorbell);
    any |= sends || arms;
    queues.sends_due |= sends;
    queues.arms_due |= arms;
    if (!queues.sends_due && !queues.arms_due) continue;
    take_requests();  // The doorbell may be for a queue that its program has just asked about.
    if (queues.sends_due) queues.sends_due = !run_queues(queues);
    if (queues.arms_due) queues.arms_due = !arm_queues(uar, queues);
  }
  return any;
}

bool DoorbellWatch::run_queues(const Queues& queues) {
  RecordReader records(core_);
  for (const auto& [record, number] : queues.qps) {
    Qp& qp = core_.state.qps[number];
    const std::optional<u32> posted = records.second_word(qp.record);
    const u16 head = std::atomic_ref(qp.send.head).load(std::memory_order_relaxed);
    if (!posted || static_cast<u16>(*posted) == head) continue;
    core_.worker.just_read = {qp.record.iova + sizeof(u32), *posted};
    supervisor_.service(qp);
    core_.worker.just_read = {};
  }
  return !records.was_held_off();
}

// The record has the CQ's last arming, and arm_cq() ignores one whose event has been sent.
bool DoorbellWatch::arm_queues(u32 uar, const Queues& queues) {
  RecordReader records(core_);
  for (const auto& [record, number] : queues.cqs) {
    if (const std::optional<u32> request = records.second_word(core_.state.cqs[number].record))
      arm_cq(core_.worker, core_.state, uar, big_endian(u64{*request} << 32 | number));
  }
  return !records.was_held_off();
}

}  // namespace uhca::model
