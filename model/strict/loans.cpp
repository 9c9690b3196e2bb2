#include "model/strict/loans.h"

#include "model/strict/reading.h"
#include "model/transport/strict.h"

namespace uhca::model {
namespace {

const char* how_to_wait(const Work& work) {
  if (work.role == Work::Role::kReceive) return "poll its completion or destroy its queue first";
  return static_cast<const Send&>(work).signalled
             ? "poll its completion first"
             : "it is unsignalled, so poll a later request's completion first";
}

bool was_stored_to(Worker& worker, const SendRecord& record, const Send& send) {
  return std::ranges::any_of(send.segments, [&](const mlx5_wqe_data_seg& each) {
    return arrivals_of(worker.fabric(), record.qp)
        .may_have_touched(send.arrivals, big_endian(u64{each.addr}), segment_size(each));
  });
}

}  // namespace

void Loans::begin(Work& work) {
  for (const Work::Piece& piece : work.pieces) indices_[raw(work.role)].add(piece.memory, work);
}

void Loans::end(Work& work) {
  for (const Work::Piece& piece : work.pieces) indices_[raw(work.role)].remove(piece.memory, work);
  work.pieces.clear();
  if (work.role != Work::Role::kReceive) static_cast<Send&>(work).digest.reset();
}

bool Loans::overlaps(const Work& work, Work::Role role) const {
  const auto is_another = [&](const Work& other) { return &other != &work; };
  return std::ranges::any_of(work.pieces, [&](const Work::Piece& piece) {
    return indices_[raw(role)].find(piece.memory, WorkIndex::Among::kAll, is_another) != nullptr;
  });
}

// The card changes a result's buffer too, so a change is the program's only if the card has not
// moved since the digest. It is checked once, before the first poll.
void Loans::check_result(Worker& worker, const SendRecord& record, Send& send) const {
  const u64 posted = *std::exchange(send.digest, std::nullopt);
  const Reading now = digest(worker, record.accessor(Right::kLocalRead), send.segments);
  const bool has_moved = send.was_released != (send.ordinal < record.released) ||
                         record.qp.strictness.allowance.load() != record.published;
  if (now.outcome != Reading::Outcome::kPresent || now.digest == posted || has_moved ||
      overlaps(send, Work::Role::kResult) || was_stored_to(worker, record, send)) {
    return;
  }
  send.report(hw::Misuse::kChangedBuffer,
              "the buffer of a {} was changed before the request completed, and a card may put the "
              "result there at any time until then; {}",
              send.name, how_to_wait(send));
}

void Loans::check_unchanged(Worker& worker, const SendRecord& record, Send& send) {
  if (!send.digest || !record.is_live()) return;
  if (send.role == Work::Role::kResult) return check_result(worker, record, send);
  const Reading now = digest(worker, record.accessor(Right::kLocalRead), send.segments);
  if (now.outcome == Reading::Outcome::kUnmapped) {
    report_loss(send, {hw::Misuse::kFreedBuffer});
    return end(send);
  }
  if (now.outcome != Reading::Outcome::kPresent || now.digest == send.digest) return;
  send.digest.reset();
  // The card may have made the change itself, once it had read the buffer: a later READ has brought
  // its result there, or the peer its answer.
  const bool was_sent =
      send.ordinal < record.released || record.qp.strictness.allowance.load() != record.published;
  if (was_sent && (overlaps(send, Work::Role::kResult) || was_stored_to(worker, record, send)))
    return;
  send.report(hw::Misuse::kChangedBuffer,
              "the buffer of a {} was changed before the request completed, and a card may read it "
              "until then; {}, or post it with IBV_SEND_INLINE",
              send.name, how_to_wait(send));
}

void Loans::check_sources_under(Worker& worker, const SendRecord& record, const Send& result) {
  const auto is_unchecked = [&](const Work& work) {
    return work.driver == result.driver && work.queue == result.queue &&
           static_cast<const Send&>(work).digest;
  };
  for (const Work::Piece& piece : result.pieces) {
    const WorkIndex& sources = indices_[raw(Work::Role::kSource)];
    if (Work* source = sources.find(piece.memory, WorkIndex::Among::kNewest, is_unchecked))
      check_unchanged(worker, record, static_cast<Send&>(*source));
  }
}

void report_loss(const Work& work, const Loss& loss) {
  const bool known = !loss.deed.action.empty();
  work.report(loss.kind, known ? loss.deed : work.post, known ? work.post : hw::Deed{},
              "the buffer of a {} was {} before the request completed, and a card may use it until "
              "then; {}",
              work.name, known ? loss.deed.action : "unmapped", how_to_wait(work));
}

}  // namespace uhca::model
