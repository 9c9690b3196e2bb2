#include "model/transport/rings/stage.h"

#include "model/shared/quiesce.h"

namespace uhca::model {
namespace {

StageView view_of(Worker& worker, Stage stage) {
  u8* first = direct_address(worker, ArenaAddress{stage.page * kPageSize});
  if (first == nullptr) return {};
  return {reinterpret_cast<StageSlot*>(first), 1U << stage.log_slots};
}

Step copy_home(Worker& worker, u32 owner, const StageSlot& slot, const Landing& landing) {
  const Reach reach = owner == worker.window() ? Reach::kPrivate : Reach::kRemote;
  u32 done = 0;
  for (const StagedPart part : slot.parts) {
    const u64 length = part.length;
    // A worker whose lease has ended may be reading a slot that is being filled again.
    if (length == 0 || length > kMostStagedBytes - done) break;
    if (part.address >= landing.lost_end || part.address + length <= landing.lost_start) {
      const Extent home{reinterpret_cast<u8*>(part.address), length, reach, owner};
      STEP(copy_extent(worker, home, local_extent(&slot.payload[done], length), length));
    }
    done += length;
  }
  return Step::kDone;
}

// Calls `visit(index, cqe)` for those of the next `count` CQEs that are withheld.
template <class Visitor>
Step for_each_withheld(Worker& worker, AdapterState& adapter, const Cq& cq, u32 count,
                       Visitor visit) {
  auto* entries = reinterpret_cast<mlx5_cqe64*>(direct_address(worker, cq.ring.direct));
  if (entries == nullptr) return worker.refuse({Cause::kNoAddressSpace});
  const u32 log_size = cq.config.log_size;
  u32 consumed = 0;
  STEP(read_record(worker, adapter, cq.record, 0, consumed));
  for (u32 index = consumed, end = consumed + count; index != end; ++index) {
    mlx5_cqe64& cqe = entries[index & ((1U << log_size) - 1)];
    const u8 op_own = std::atomic_ref(cqe.op_own).load(std::memory_order_acquire);
    if (!is_written(op_own, index >> log_size & 1)) {
      // That is the end, unless another thread has polled past this entry meanwhile.
      STEP(read_record(worker, adapter, cq.record, 0, consumed));
      if (unpolled(index, consumed) < count) break;
    } else if (hw::is_withheld(op_own)) {
      STEP(visit(index, cqe));
    }
  }
  return Step::kDone;
}

Step make_valid(Worker& worker, mlx5_cqe64& cqe) {
  u64& last_word = reinterpret_cast<u64*>(&cqe + 1)[-1];
  const u64 withheld = load_be<u64>(&last_word);
  note_release(&cqe.op_own);
  return worker.store(last_word, big_endian(align_down(withheld, 1 << 16) | cqe.signature));
}

}  // namespace

StageView open_stage(Worker& worker, const Cq& cq) {
  const Stage stage = cq.stage.load();
  return stage.open ? view_of(worker, stage) : StageView{};
}

bool StagedMessage::plan(Worker& worker, AdapterState& adapter, Cq& cq, const Buffer& receive,
                         u32 start, u32 end) {
  length_ = end - start;
  // What comes as packets is not staged, because the daemon's system call is the least of its cost.
  if (worker.privileges() != nullptr || length_ == 0 || length_ > kMostStagedBytes) return false;
  for (auto* part = parts_.begin(); start != end; start += part++->length) {
    Extent extent;
    if (part == parts_.end() ||
        extent_of(worker, receive, start, end - start, extent) != Step::kDone ||
        extent.reach != Reach::kRemote || extent.window != owner_of(cq)) {
      return false;
    }
    *part = {reinterpret_cast<u64>(extent.address), extent.length};
  }

  worker.join(cq.users);
  stage_ = open_stage(worker, cq);
  if (stage_.slots == 0 && !cq.wants_stage.load()) {
    cq.wants_stage.store(true);
    alert(worker, adapter, adapter.alerted_cqs, adapter.number_of(cq));
  }
  return stage_.slots != 0;
}

Step StagedMessage::write(Worker& worker, const CqWriter<AnyRing>& writer, ConstBytes head,
                          const Buffer& rest) const {
  STEP(writer.check_unpolled(stage_.slots - 1));
  StageSlot& slot = stage_.slot(writer.producer());
  STEP(worker.put(&slot.parts, parts_));
  if (!head.empty()) STEP(worker.copy(slot.payload.data(), head.data(), head.size()));
  return transfer(worker, Buffer::of(slot.payload.data()), head.size(), rest, 0,
                  length_ - head.size());
}

void await_free_slot(Worker& worker, const AdapterState& adapter, const Cq& cq) {
  constexpr u64 kPatienceNs = 10'000;
  const u32 slots = 1U << cq.stage.load().log_slots;
  const auto full_since = [&](u32 consumed) {
    return unpolled(cq.claim.word.load().counter(), consumed) >= slots;
  };
  if (!full_since(cq.consumed)) return;
  for (const u64 end = monotonic_ns() + kPatienceNs; monotonic_ns() < end; relax_cpu()) {
    u32 consumed = 0;
    if (read_record(worker, adapter, cq.record, 0, consumed) != Step::kDone ||
        !full_since(consumed))
      return;
  }
}

bool has_withheld(Worker& worker, AdapterState& adapter, const Cq& cq) {
  return for_each_withheld(worker, adapter, cq, 1U << cq.stage.load().log_slots,
                           [](u32, mlx5_cqe64&) { return Step::kBusy; }) == Step::kBusy;
}

Step land_staged(Worker& worker, AdapterState& adapter, Cq& cq, const Landing& landing) {
  worker.join(cq.users);
  const Stage stage = cq.stage.load();
  if (stage.page == 0) return Step::kDone;
  const StageView view = view_of(worker, stage);
  if (view.slots == 0) return worker.refuse({Cause::kNoAddressSpace});
  bool inherited = false;
  STEP(acquire(worker, cq.landing, inherited));

  // After an exec the addresses are another program's.
  const bool orphaned =
      worker.privileges() != nullptr && worker.privileges()->has_lost_its_memory(owner_of(cq));
  // A message is landed once the next has been asked for, so that their cache misses overlap.
  const StageSlot* slot = nullptr;
  mlx5_cqe64* entry = nullptr;
  const auto land_pending = [&] {
    if (slot == nullptr) return Step::kDone;
    if (!orphaned) STEP(copy_home(worker, owner_of(cq), *slot, landing));
    return make_valid(worker, *entry);
  };
  Step step = for_each_withheld(
      worker, adapter, cq, std::min(view.slots, landing.most), [&](u32 index, mlx5_cqe64& cqe) {
        const StageSlot& next = view.slot(index);
        prefetch_to_read(&next, sizeof next.parts + big_endian(cqe.byte_cnt));
        prefetch_to_write(&cqe);
        STEP(land_pending());
        if (slot != nullptr)
          prefetch_to_write(reinterpret_cast<void*>(next.parts[0].address), next.parts[0].length);
        slot = &next;
        entry = &cqe;
        return Step::kDone;
      });
  if (step == Step::kDone) step = land_pending();
  release(worker, cq.landing);
  return step;
}

void insist_on_landing(Worker& worker, AdapterState& adapter, Cq& cq, const Landing& landing) {
  // A holder that is running lands a full stage within about this many looks at its claim.
  constexpr int kPatience = 256;
  constexpr int kMostAttempts = 64 * kPatience;
  for (int attempt = 1; attempt <= kMostAttempts; ++attempt) {
    worker.enter();
    const Step step = land_staged(worker, adapter, cq, landing);
    worker.leave();
    if (step != Step::kBusy && step != Step::kRevoked) [[likely]]
      return;
    if (step == Step::kBusy && attempt % kPatience == 0) quiesce(worker.fabric(), worker.rival);
  }
}

}  // namespace uhca::model
