#include "model/strict/sends.h"

#include "model/strict/ends.h"
#include "model/strict/ordering.h"
#include "model/strict/reading.h"

namespace uhca::model {
namespace {

const char* name_of(Operation operation) {
  switch (operation) {
    case Operation::kSend:
      return "SEND";
    case Operation::kWrite:
      return "WRITE";
    case Operation::kRead:
      return "READ";
    case Operation::kCompareSwap:
      return "compare-and-swap";
    default:
      return "fetch-and-add";
  }
}

bool has_same_buffer(const Send& first, const Send& second) {
  return std::ranges::equal(first.segments, second.segments,
                            [](const auto& one, const auto& other) {
                              return one.addr == other.addr && one.byte_count == other.byte_count &&
                                     one.lkey == other.lkey;
                            });
}

// In the WQE of a frame, the data follows the headers that the Ethernet segment holds.
Buffer gather_list_of(const SendRecord& record, const Wqe& wqe) {
  constexpr u32 kSegment = sizeof(mlx5_wqe_ctrl_seg);
  const u32 headers =
      load_be<u16>(wqe.bytes + kSegment + offsetof(mlx5_wqe_eth_seg, inline_hdr_sz));
  const u32 data =
      align_up(kSegment + offsetof(mlx5_wqe_eth_seg, inline_hdr_start) + headers, kSegment);
  if (data >= wqe.size() || wqe.is_inline(data)) return {};
  return {.segments = &wqe.at<mlx5_wqe_data_seg>(data),
          .count = (wqe.size() - data) / kSegment,
          .accessor = record.accessor(Right::kLocalRead)};
}

}  // namespace

void add_piece(Work& work, u32 lkey, u64 address, u32 length) {
  if (const auto start = work.driver->locate(lkey, address, length); start && length != 0)
    work.pieces.push_back({{*start, *start + length}, lkey});
}

void report_unmapped_region(const Work& work) {
  work.report(hw::Misuse::kUnmappedRegion,
              "a {} uses a region whose memory has been unmapped or replaced since it was "
              "registered, and a card would use the old pages; register the new memory",
              work.name);
}

void Sends::post(Worker& worker, SendRecord& record, Send&& posted) {
  posted.ordinal = record.posted();
  Send& send = record.sends.emplace_back(std::move(posted));
  send.receives_taken = record.qp.cursor.load().taken();
  SendWqe wqe{};
  const bool is_frame = record.qp.config.service == Service::kRaw;
  const Step read = is_frame ? fetch_wqe(worker, record.adapter, record.qp, send.start, wqe)
                             : read_send_wqe(worker, record.adapter, record.qp, send.start, wqe);
  send.signalled = wqe.bytes != nullptr && wqe.signaled();
  record.signalled += send.signalled ? 1 : 0;
  if (record.signalled == 0 && record.sends.size() == record.depth && record.is_live()) {
    send.report(hw::Misuse::kUnsignalledQueue,
                "the send queue is full of {} unsignalled requests, so no completion will ever "
                "free a place in it; post at least one in every {} with IBV_SEND_SIGNALED",
                record.depth, record.depth);
  }

  if (is_frame) {
    // The card takes no liberty with a frame, so only its buffer is watched.
    send.name = "SEND";
    if (read == Step::kDone && record.is_live())
      lend(worker, record, send, gather_list_of(record, wqe));
  } else if (read == Step::kDone && !wqe.is_local() && record.is_live()) {
    Request& request = wqe.request;
    address(record.adapter, record.qp, wqe, request);
    send.name = name_of(request.operation);
    send.role = has_reply_data(request.operation) ? Work::Role::kResult : Work::Role::kSource;
    send.takes_receive = request.operation == Operation::kSend || request.extra != Extra::kNone;
    const bool fenced = wqe.fenced();
    lend(worker, record, send, wqe.data);
    check_and_note_order(loans_, record, send, request, fenced);
    // A request that waits in SQD finds its peer as that is later, and not as it is now.
    if (record.is_sending() && may_be_late(worker, record, send, request)) {
      const RequestLiberties taken = liberties_.of_request(record.ordinal, send.ordinal);
      send.starts_at = pacer_.polls() + taken.polls_before_start;
      if (!record.orders_events) send.completes_at = pacer_.polls() + taken.polls_before_completion;
      send.lets_others_pass = taken.lets_others_pass && send.role == Work::Role::kResult;
    }
  } else if (read == Step::kDone && wqe.fenced()) {
    check_and_note_order(loans_, record, send, {.operation = Operation::kSend}, true);
  }
  pacer_.add(worker, record);
  if (send.role == Work::Role::kResult) digest_result(worker, record, send);
}

// This follows the pacer, which may have had the result fetched at once.
void Sends::digest_result(Worker& worker, SendRecord& record, Send& send) {
  if (record.left_waiting || send.pieces.empty() || loans_.overlaps(send, Work::Role::kResult))
    return;
  const Reading reading = digest(worker, record.accessor(Right::kLocalRead), send.segments);
  if (reading.outcome != Reading::Outcome::kPresent) return;
  send.digest = reading.digest;
  send.was_released = send.ordinal < record.released;
  unchecked_.insert(&record);
}

void Sends::lend(Worker& worker, SendRecord& record, Send& send, const Buffer& data) {
  if (data.segments == nullptr) return;  // The data is inline.
  send.segments.assign(data.segments, data.segments + data.count);
  for (const mlx5_wqe_data_seg& each : send.segments)
    add_piece(send, big_endian(each.lkey), big_endian(u64{each.addr}), segment_size(each));

  send.arrivals = arrivals_of(worker.fabric(), record.qp).count();
  if (send.role == Work::Role::kResult) loans_.check_sources_under(worker, record, send);
  // The bytes of a source that awaits a READ's result are meant to change.
  const bool is_fixed =
      send.role == Work::Role::kSource && !loans_.overlaps(send, Work::Role::kResult);
  const Reading reading = is_fixed ? digest(worker, data.accessor, send.segments)
                                   : Reading{probe(worker, data.accessor, send.segments)};
  if (reading.outcome == Reading::Outcome::kUnmapped) {
    send.pieces.clear();
    return report_unmapped_region(send);
  }
  loans_.begin(send);
  if (!is_fixed || reading.outcome != Reading::Outcome::kPresent) return;
  send.digest = reading.digest;
  unchecked_.insert(&record);
  // A buffer that is filled again for each request shows here, at no cost.
  if (send.ordinal == record.retired) return;
  if (Send& last = record.at(send.ordinal - 1);
      last.digest != send.digest && has_same_buffer(last, send)) {
    loans_.check_unchanged(worker, record, last);
  }
}

// Lateness must hide no bug that a quick card would show. So nothing is held back once it might
// find a receive, or room in a CQ, only because it is late.
bool Sends::may_be_late(Worker& worker, SendRecord& record, Send& send, const Request& request) {
  const std::optional<Ends> ends = Ends::find(worker, record, send, request);
  if (ends) {
    ends->compare();
    ends->check_access();
    ends->check_read_depth();
  }
  const auto fits = [&] {
    Pacer::Backlog backlog = pacer_.backlog();
    backlog.receives += send.takes_receive ? 1 : 0;
    backlog.completions += send.signalled ? 1 : 0;
    return has_room(worker, record.adapter, record.adapter.cq(record.qp.config.send_cq),
                    backlog.receives + backlog.completions) &&
           (ends ? ends->can_take(backlog) : reliable(request.transport));
  };
  if (fits()) return true;
  pacer_.release_all(worker);
  return (!ends || ends->check_receive()) && fits();
}

void Sends::count_poll(Worker& worker) {
  for (SendRecord* record : unchecked_)
    check_buffers(worker, *record, std::exchange(record->unchecked, record->posted()));
  unchecked_.clear();
  pacer_.count_poll(worker);
}

void Sends::check_buffers(Worker& worker, SendRecord& record, u64 first, u64 end) {
  // A stream often sends one buffer many times, which then is read once.
  const Send* whole = nullptr;
  for (u64 each = std::max(first, record.retired); each < std::min(end, record.posted()); ++each) {
    Send& send = record.at(each);
    if (whole != nullptr && whole->digest == send.digest && has_same_buffer(*whole, send)) continue;
    loans_.check_unchanged(worker, record, send);
    if (send.digest) whole = &send;
  }
}

void Sends::complete(Worker& worker, SendRecord& record, u16 counter, u64 wr_id) {
  const auto last = std::ranges::find(record.sends, counter, &Send::start);
  if (last == record.sends.end() || last->wr_id != wr_id) return;
  const u64 end = last->ordinal + 1;
  check_buffers(worker, record, 0, end);
  while (record.retired < end) retire_oldest(record);
}

void Sends::hear_answer(Worker& worker, SendRecord& record) {
  const u16 message = record.receives_polled++;
  const u16 head = std::atomic_ref(record.qp.send.head).load();
  const bool head_has_left = std::atomic_ref(record.qp.send.delivered).load() != 0;
  // Packets that await their ACK may have arrived too.
  const bool in_flight = record.qp.send.holder.load() == kDaemon;
  const u16 end = in_flight ? record.qp.strictness.allowance.load().sendable : head;
  if (record.sends.empty()) return;
  const auto distance = [&](u16 counter) -> u16 { return counter - record.sends.front().start; };
  for (record.unanswered = std::max(record.unanswered, record.retired);
       record.unanswered < record.posted(); ++record.unanswered) {
    Send& send = record.at(record.unanswered);
    if (distance(send.start) >= distance(end) && !(head_has_left && send.start == head)) return;
    if (static_cast<std::int16_t>(message - send.receives_taken) < 0) return;  // It came before.
    if (send.role != Work::Role::kSource) continue;
    loans_.check_unchanged(worker, record, send);
    loans_.end(send);
  }
}

void Sends::retire_oldest(SendRecord& record) {
  Send& send = record.sends.front();
  pacer_.pass(record, send.ordinal + 1);
  loans_.end(send);
  forget_order(record, send);
  record.signalled -= send.signalled ? 1 : 0;
  record.sends.pop_front();
  ++record.retired;
}

void Sends::forget(SendRecord& record) {
  while (!record.sends.empty()) retire_oldest(record);
  record.ends_compared = false;
  record.receives_polled = 0;
  unchecked_.erase(&record);
  pacer_.forget(record);
}

}  // namespace uhca::model
