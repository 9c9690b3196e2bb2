#include "model/transport/requester.h"

#include "model/transport/dynamic.h"
#include "model/transport/fast_path.h"
#include "model/transport/strict.h"
#include "model/transport/traffic.h"

namespace uhca::model {
namespace {

// A card receives while its host is descheduled, but then so is the sender's host slower than the
// wire. Here a sender can outrun a receiver that merely lost its CPU, so a stream of unreliable
// messages waits this long for a receive, as if for link credits, before one is dropped.
constexpr u64 kUnreliablePatienceNs = 250'000'000;

constexpr u32 kMostPacketsInFlight = 64;
constexpr u32 kAckEvery = 16;
// A card has a floor too. This one leaves the daemon time to carry all that is in flight.
constexpr u64 kShortestAckTimeoutNs = 2'000'000;
constexpr u64 kCardsShortestAckTimeoutNs = u64{4096} << 17;

// A ConnectX waits half a second at least, so its QPs outlast a subnet manager's rerouting. We mend
// a single loss sooner, and then approach its patience by the factor of four that InfiniBand
// allows.
u64 ack_timeout_ns(u8 code, u8 retries) {
  const u64 first = std::max(u64{4096} << code, kShortestAckTimeoutNs);
  return std::max(first, std::min(first << std::min<u8>(retries, 2), kCardsShortestAckTimeoutNs));
}

// Says whether the sender's packets would arm the receiver, or ask it to migrate.
bool moves_migration(const QpAttributes& sender, const QpAttributes& receiver) {
  const bool migrated = sender.migration == Migration::kMigrated;
  return receiver.migration == (migrated ? Migration::kArmed : Migration::kRearm);
}

// A message whose own keys are bad does not begin to arrive, whichever way it would go.
Step check_start(Worker& worker, SendWqe& wqe, Position at) {
  return at.packet == 0 ? check_buffer(worker, wqe.data, wqe.length) : Step::kDone;
}

}  // namespace

Halt Requester::run(u32 budget) {
  for (; budget != 0; --budget) {
    Connection* connection = find_connection(worker_, adapter_.index, qp_.number);
    if (connection != nullptr && drain_fast(worker_, *connection, budget)) return Halt::kEmpty;
    switch (step()) {
      case Step::kDone:
      case Step::kAgain:
        break;
      case Step::kRevoked:
        worker_.renew();
        break;
      case Step::kBusy:
        return Halt::kBusy;
      case Step::kEmpty:
        return awaited_;
      case Step::kRefused:
        return Halt::kRefused;
    }
  }
  return Halt::kUnfinished;
}

// Sends one segment or packet, and retires the WQE at the head if it is then finished.
[[gnu::noinline, gnu::flatten]] Step Requester::step() {
  const u64 generation = worker_.fabric().generation.load(std::memory_order_acquire);
  worker_.join(qp_.users);
  if (qp_.state.load() != QpState::kRts || worker_.fabric().daemon_dead.raised()) [[unlikely]] {
    if (!is_draining()) return Step::kRefused;
    if (send_.head == wire_->drain_end && phase() != Phase::kPaused)
      return phase() == Phase::kOpen ? rest() : wait(Halt::kEmpty);
  }
  follow_epoch(qp_);
  if (wire_ != nullptr && transmission().failure != 0) return Step::kRefused;
  if (phase() == Phase::kPaused) return wait(Halt::kInFlight);
  if (phase() == Phase::kOpen && is_reliable()) return send_ahead();

  SendWqe wqe;
  const Step read = read_allowed(send_.head, wqe);
  if (read == Step::kEmpty && phase() == Phase::kOpen) return rest();
  STEP(read);
  if (wqe.is_local()) [[unlikely]]
    return execute_local(wqe);
  if (send_.delivered < wqe.packets) [[likely]] {
    STEP(send_head(wqe, generation));
    if (send_.delivered < wqe.packets) return Step::kDone;
  }
  if (is_strict() && withholds_completion(wqe)) [[unlikely]]
    return Step::kEmpty;
  return retire(worker_, adapter_, qp_, wqe, wqe.packets, wqe.length);
}

Step Requester::read_allowed(u16 counter, SendWqe& wqe) {
  if (is_strict() && allowance().sendable == counter) [[unlikely]]
    return Step::kEmpty;
  return read_send_wqe(worker_, adapter_, qp_, counter, wqe);
}

bool Requester::withholds_completion(const SendWqe& wqe) const {
  const Allowance allowed = allowance();
  return allowed.withholds && allowed.sendable == static_cast<u16>(send_.head + wqe.blocks()) &&
         phase() == Phase::kClosed && !is_draining();
}

[[gnu::noinline]] Step Requester::execute_local(const SendWqe& wqe) {
  if (phase() == Phase::kOpen) return rest();
  if (wqe.opcode() == MLX5_OPCODE_NOP) return retire(worker_, adapter_, qp_, wqe, 0, 0);
  if (wire_ == nullptr) return Step::kRefused;
  if (!std::exchange(transmission().umr_done, true))
    return wire_->execute_umr(wqe) ? Step::kAgain : fail(MLX5_CQE_SYNDROME_MW_BIND_ERR);
  STEP(retire(worker_, adapter_, qp_, wqe, 0, 0));
  transmission().umr_done = false;
  return Step::kDone;
}

// No reliable packet is in flight here.
Step Requester::send_head(SendWqe& wqe, u64 generation) {
  const RouteKey key = address(adapter_, qp_, wqe, wqe.request);
  if (phase() == Phase::kClosed) [[likely]] {
    const Step step = call(wqe, key, generation);
    if (step != Step::kRefused || wire_ == nullptr) [[likely]]
      return step;
    // QP0 and QP1 never deliver by a call, so they need no transmission to keep their order.
    if (!is_special(qp_.config.service)) {
      const RouteFindings route = wire_->learn_route(wqe);
      if (route.news) return Step::kAgain;
      // On a clean path one packet is enough to draw the NAK, or to get past what a call cannot do.
      transmission() = {.phase = Phase::kOpen,
                        .next = head(),
                        .sent_end = head().psn(),
                        .checkpoint = psn_add(head().psn(), route.clean ? 1 : kSegmentPackets)};
      return Step::kAgain;
    }
  } else if (head().psn() == transmission().checkpoint) {
    return rest();
  }
  // Nothing comes back, so a packet counts as delivered once it has left.
  STEP(transmit(wqe, head()));
  ++send_.delivered;
  end_rnr_wait();
  return Step::kDone;
}

Step Requester::call(SendWqe& wqe, RouteKey key, u64 generation) {
  Request& request = wqe.request;
  if (is_strict() && has_reply_data(request.operation) && allowance().as_packets) [[unlikely]]
    return Step::kRefused;
  Callee callee{};
  STEP(find_callee(request, key, generation, callee));
  if (request.transport == Transport::kDc &&
      (!is_for_connection(adapter_, qp_, wqe) || callee.qp->dynamic.number != qp_.dynamic.number))
      [[unlikely]] {
    return Step::kRefused;
  }
  STEP(check_start(worker_, wqe, head()));
  // Ethernet's usual MTU is small, so there a call takes as many bytes as at the largest MTU.
  const u32 shift = request.ethernet ? IBV_MTU_4096 - qp_.attributes.mtu : 0;
  cut_segment(qp_, wqe, send_.head_psn, send_.delivered, kSegmentPackets << shift);

  Response response;
  const Step step = respond(worker_, *callee.adapter, *callee.qp, request, response);
  if (step == Step::kEmpty) [[unlikely]] {
    STEP(reliable(request.transport) ? wait_for_credit(callee) : wait_or_drop(*callee.qp, request));
    callee.adapter->count(*callee.qp, QCounter::kOutOfBuffer);  // The segment has been dropped.
  } else {
    STEP(step);
    if (is_atomic(request.operation) && !response.has_original) return Step::kRefused;
    cache_connection(worker_, generation, adapter_, qp_, callee, wqe);
    count_execution(request, response, callee);
  }
  send_.delivered += request.packets;
  end_rnr_wait();
  count_traffic(request, *callee.entry);
  return Step::kDone;
}

// Refuses unless both ways are clean and the two QPs agree, so that packets could change nothing.
Step Requester::find_callee(Request& request, RouteKey key, u64 generation, Callee& callee) {
  const Route& route = callee.route;
  callee.entry = find_route(adapter_, key, callee.route);
  if (callee.entry == nullptr) return Step::kRefused;
  const bool to_group = is_multicast(request.dlid);
  const QpNumber number = to_group ? callee.entry->member : request.dest_qp;
  if (raw(number) >= adapter_.qps.size()) return Step::kRefused;
  callee.adapter = worker_.arena().adapter(route.adapter);
  if (callee.adapter == nullptr || (callee.adapter->daemon_only.load(std::memory_order_relaxed) &&
                                    worker_.privileges() == nullptr)) {
    return Step::kRefused;
  }
  callee.qp = &callee.adapter->qp(number);
  worker_.join(callee.qp->users);
  if (to_group) [[unlikely]]
    STEP(check_member(request, generation, callee));
  request.port = route.port;

  if (request.transport == Transport::kUd) {
    const bool fits = request.message_length <= 1U << log_mtu_bytes(route.mtu);
    const bool plain =
        qp_.config.service == Service::kUd && callee.qp->config.service == Service::kUd;
    return fits && plain ? Step::kDone : Step::kRefused;
  }
  const QpAttributes& theirs = callee.qp->attributes;
  if (qp_.attributes.mtu > route.mtu || theirs.mtu != qp_.attributes.mtu ||
      raw(theirs.remote_qp) != qp_.number) {
    return Step::kRefused;
  }
  if ((raw(theirs.migration) | raw(qp_.attributes.migration)) != 0 &&
      (moves_migration(qp_.attributes, theirs) ||
       (reliable(request.transport) && moves_migration(theirs, qp_.attributes)))) [[unlikely]] {
    return Step::kRefused;
  }
  Route back;
  const bool returns =
      find_route(*callee.adapter, route_key(theirs, theirs.path), back) != nullptr &&
      back.adapter == adapter_.index && back.port == qp_.attributes.port;
  return returns ? Step::kDone : Step::kRefused;
}

// A change of members forgets the route, advances the generation, and then revokes the leases of
// the QP's users. So a worker that has joined them, and finds the same generation, has read a whole
// route and cannot deliver to a QP that has left. An inspector learns of multicast from packets.
Step Requester::check_member(const Request& request, u64 generation, const Callee& callee) const {
  if (!is_for_group(request) || request.grh->destination != callee.entry->group || is_strict() ||
      callee.qp->strict.load()) {
    return Step::kRefused;
  }
  return worker_.fabric().generation.load() == generation ? Step::kDone : Step::kAgain;
}

// With end-to-end credits the message goes as soon as a receive is posted, and the RNR timer only
// measures out the retries. When none is left the message goes as a packet, to draw the last NAK.
// Where either QP is strict, it goes as a packet at once.
Step Requester::wait_for_credit(const Callee& callee) {
  const Qp& responder = *callee.qp;
  if (is_strict() || responder.strict.load()) return Step::kRefused;
  // An endless wait leaves `waiting_until` at zero, which keeps the fast path open for the message.
  const bool endless = qp_.attributes.rnr_retry == kEndlessRnrRetry;
  u64& next_nak = endless ? send_.rnr_counted_until : send_.waiting_until;
  if (const u64 now = worker_.now_ns(); now >= next_nak) {
    if (!spend_rnr_retry()) return Step::kRefused;
    callee.adapter->count(responder, QCounter::kOutOfBuffer);
    next_nak = now + rnr_delay_ns(responder.attributes.min_rnr_timer);
  }
  return wait(Halt::kNoReceive);
}

// Returns kDone to drop the segment. A QP that has received nothing since the last drop, or ever,
// is no stream, and the requester does not wait for it. Nor does it where either QP is strict.
Step Requester::wait_or_drop(Qp& responder, const Request& request) {
  if (is_strict()) {
    note_undelivered(worker_.fabric(), qp_);
    return Step::kDone;
  }
  if (responder.strict.load()) {
    note_dropped(worker_.fabric(), responder, request.slid, qp_.number);
    return Step::kDone;
  }
  const u32 received = responder.sequence.load().msn();
  if (responder.starved_at.load() == received) return Step::kDone;
  const u64 now = worker_.now_ns();
  if (send_.waiting_until == 0) send_.waiting_until = now + kUnreliablePatienceNs;
  if (now < send_.waiting_until) return wait(Halt::kNoReceive);
  responder.starved_at.store(received);
  return Step::kDone;
}

// count_segment() tallies READs and atomics, because the ports' counters need them too.
void Requester::count_execution(const Request& request, const Response& response,
                                const Callee& callee) {
  if (response.duplicate) [[unlikely]] {
    callee.adapter->count(*callee.qp, QCounter::kDuplicateRequests,
                          has_reply_data(request.operation) ? 1 : request.packets);
  } else if (request.operation == Operation::kWrite && request.last) {
    send_.writes.add(1);
  }
}

void Requester::count_traffic(const Request& request, RouteEntry& route) {
  const u32 frame = frame_bytes(request) + dynamic_bytes(request.transport);
  const Segment segment{request.operation, request.extra,       frame,       request.packets,
                        request.length,    request.offset == 0, request.last};
  if (request.transport != Transport::kUd) {
    const u32 xrc_bytes = ExtendedHeaders{.xrc = request.transport == Transport::kXrc}.bytes();
    return count_segment(send_, send_.segments, segment, xrc_bytes);
  }
  route.packets.fetch_add(1, std::memory_order_relaxed);
  route.bytes.fetch_add(segment.datagram_bytes(), std::memory_order_relaxed);
}

// Sends the next packet of a reliable transmission. responses.cpp moves the head after it.
[[gnu::noinline, gnu::flatten]] Step Requester::send_ahead() {
  Transmission& sent = transmission();
  Position& next = sent.next;
  if (psn_distance(head().psn(), next.psn()) >= kMostPacketsInFlight ||
      next.wqe == wire_->drain_end)
    return rest();

  // A WQE that is local or faulty waits until those before it have completed.
  const auto settled = [&](Step step) {
    return step == Step::kEmpty || (step == Step::kRefused && next.wqe != send_.head) ? rest()
                                                                                      : step;
  };
  SendWqe wqe;
  if (const Step step = read_allowed(next.wqe, wqe); step != Step::kDone) return settled(step);
  const bool moves_on =
      qp_.config.service == Service::kDci && !is_for_connection(adapter_, qp_, wqe);
  if (wqe.is_local() || moves_on || !passes_checkpoint()) return rest();
  const bool fetches = has_reply_data(wqe.request.operation);
  if ((wqe.fenced() && next.packet == 0 && sent.replies_due != 0) ||
      (fetches && sent.replies_due >> qp_.attributes.log_initiator_depth != 0)) {
    return rest();
  }
  address(adapter_, qp_, wqe, wqe.request);
  if (const Step step = transmit(wqe, next); step != Step::kDone) return settled(step);

  next.packet += wqe.request.packets;
  if (next.packet == wqe.packets) next = {static_cast<u16>(next.wqe + wqe.blocks()), next.psn(), 0};
  if (fetches) ++sent.replies_due;
  if (psn_before(sent.sent_end, next.psn())) sent.sent_end = next.psn();
  if (psn_before(sent.checkpoint, next.psn())) sent.checkpoint = next.psn();
  return Step::kDone;
}

// Returns false if the path has become clean, so that the transmission should end.
bool Requester::passes_checkpoint() {
  Transmission& sent = transmission();
  if (psn_before(sent.next.psn(), sent.checkpoint)) return true;
  if (is_strict() && sent.replies_due != 0) return true;  // The next request may pass those.
  if (wire_->learn_route({}).clean) return false;
  sent.checkpoint = psn_add(sent.next.psn(), kSegmentPackets);
  return true;
}

// One packet asks for all the rest of a READ, and uses a PSN for each packet of the reply.
[[gnu::noinline]] Step Requester::transmit(SendWqe& wqe, Position at) {
  Request& request = wqe.request;
  STEP(check_start(worker_, wqe, at));
  cut_segment(qp_, wqe, at.first_psn, at.packet,
              has_reply_data(request.operation) ? wqe.packets : 1);
  const u32 after = psn_add(request.psn, 1);
  request.ack_request = reliable(request.transport) && (request.last || after % kAckEvery == 0 ||
                                                        after == transmission().checkpoint);
  return wire_->transmit(request);
}

// An open transmission can send nothing more for now.
Step Requester::rest() {
  Transmission& sent = transmission();
  if (!is_reliable()) {
    sent.phase = Phase::kPaused;
    set_timer(0);
  } else if (sent.next.psn() == head().psn()) {
    sent.phase = Phase::kClosed;
    return Step::kAgain;
  } else if (const u8 code = qp_.attributes.ack_timeout; code != 0 && !sent.timing) {
    set_timer(ack_timeout_ns(code, sent.retries));
  }
  return wait(Halt::kInFlight);
}

}  // namespace uhca::model
