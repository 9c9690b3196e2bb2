#include "model/card/adapter/dc_targets.h"

#include "model/card/adapter/adapter.h"
#include "model/transport/roce.h"

namespace uhca::model {
namespace {

// A responder answers to where the request came from, with the target's hop limit and class.
AddressVector way_back(const PortState& port, const Qp& target, const Packet& request) {
  AddressVector path = target.attributes.path;
  path.dlid = request.slid;
  path.sl = request.sl;
  path.path_bits = raw(request.dlid) & ((1U << port.lmc) - 1);
  path.global = request.grh.has_value();
  if (request.grh) path.destination = request.grh->source;
  if (!request.ethernet) return path;
  const Encapsulation& link = *request.ethernet;
  const auto* own = std::ranges::find_if(
      port.roce, [&](const RoceAddress& entry) { return is_for(entry, *request.grh, link); });
  if (own != port.roce.end()) path.gid_index = own - port.roce.begin();
  path.is_roce = true;
  path.sl = target.attributes.path.sl;
  path.mac = link.source;
  path.source_port = link.flow;
  return path;
}

bool is_between_messages(const Qp& responder) {
  return responder.sequence.load().open() == Sequence::Open::kNone &&
         !responder.cursor.load().holds();
}

}  // namespace

Result<QpNumber> DcTargets::create(const QpConfig& config, const QpAttributes& attributes,
                                   u64 access_key) {
  const QpNumber number = TRY(adapter_.create_qp(config, {}));
  core_.state.qp(number).dynamic = {.access_key = access_key, .target = number};
  adapter_.modify_qp(number, QpState::kReset, QpState::kRtr, attributes);
  key_violations_[number] = 0;
  return number;
}

void DcTargets::drain(QpNumber number) {
  adapter_.modify_qp(number, QpState::kRtr, QpState::kReset, {});
  auto next = responders_.lower_bound({number, {}, {}, {}});
  while (next != responders_.end() && std::get<0>(next->first) == number) next = dismiss(next);
}

void DcTargets::destroy(QpNumber number) {
  key_violations_.erase(number);
  adapter_.destroy_qp(number);
}

void DcTargets::forget_all() {
  key_violations_.clear();
  responders_.clear();
  turns_.clear();
}

auto DcTargets::dismiss(std::map<Ends, Responder>::iterator responder)
    -> std::map<Ends, Responder>::iterator {
  adapter_.destroy_qp(responder->second.number);
  turns_.erase(responder->second.turn);
  return responders_.erase(responder);
}

bool DcTargets::receive(Qp& qp, u8 port, const Packet& packet) {
  if (is_response(packet.kind)) {
    if (qp.config.service != Service::kDci || packet.connection != qp.dynamic.number) return false;
    // Only the holder of the send queue's claim may change where it sends to.
    if (qp.send.holder.load() == kDaemon) qp.attributes.remote_qp = packet.source_qp;
    return true;
  }
  const auto violations = key_violations_.find(QpNumber{qp.number});
  if (violations == key_violations_.end() || qp.state.load() != QpState::kRtr ||
      port != qp.attributes.port) {
    return false;
  }
  if (packet.access_key != qp.dynamic.access_key) {
    ++violations->second;
  } else if (Responder* responder = responder_for(qp, packet)) {
    receiver_.receive(core_.state.qp(responder->number), port, packet);
    put_back(*responder);
  }
  return false;
}

// Returns null if the packet is of an earlier connection, or if no responder is to be had for now.
DcTargets::Responder* DcTargets::responder_for(const Qp& target, const Packet& packet) {
  const Ends ends{QpNumber{target.number}, packet.grh ? packet.grh->source : Gid{}, packet.slid,
                  packet.source_qp};
  auto found = responders_.find(ends);
  if (found == responders_.end()) {
    if (!make_room()) return nullptr;
    const Result<QpNumber> number = adapter_.create_qp(target.config, {});
    if (!number) return nullptr;
    found = responders_.emplace(ends, Responder{*number, turns_.insert(turns_.end(), ends)}).first;
  }
  Qp& responder = core_.state.qp(found->second.number);
  if (packet.connection > responder.dynamic.number) connect(responder, target, packet);
  return packet.connection == responder.dynamic.number ? &found->second : nullptr;
}

// A responder can go between two messages, since every packet says at which PSN a new one starts.
bool DcTargets::make_room() {
  if (responders_.size() < kMostResponders) return true;
  // Requests that come by a call pass the daemon by, and show only in the PSN. So of the first few
  // in turn, the one that has moved least goes.
  constexpr int kCandidates = 64;
  auto chosen = responders_.end();
  u32 least = UINT32_MAX;
  for (int i = 0; i < kCandidates && least != 0; ++i) {
    const auto next = responders_.find(turns_.front());
    const Qp& responder = core_.state.qp(next->second.number);
    const u32 moved = psn_distance(next->second.seen_psn, responder.sequence.load().psn());
    if (moved < least && is_between_messages(responder) && !receiver_.owes_answers(responder)) {
      chosen = next;
      least = moved;
    }
    put_back(next->second);
  }
  if (chosen == responders_.end()) return false;
  dismiss(chosen);
  return true;
}

void DcTargets::put_back(Responder& responder) {
  responder.seen_psn = core_.state.qp(responder.number).sequence.load().psn();
  turns_.splice(turns_.end(), turns_, responder.turn);
}

void DcTargets::connect(Qp& responder, const Qp& target, const Packet& packet) {
  QpAttributes attributes = target.attributes;
  attributes.path = way_back(core_.state.ports[attributes.port], target, packet);
  attributes.remote_qp = packet.source_qp;
  attributes.receive_psn = packet.head_psn;
  const QpNumber number{responder.number};
  if (responder.state.load() == QpState::kRts && is_between_messages(responder) &&
      responder.attributes.path == attributes.path) {
    // The initiator has come back from other targets. A reset would empty every worker's caches.
    receiver_.forget(responder);
    const Sequence last = responder.sequence.load();
    responder.sequence.store(last.after(psn_distance(last.psn(), packet.head_psn), 0));
    responder.atomics = {};
  } else {
    if (responder.state.load() != QpState::kReset)
      adapter_.modify_qp(number, responder.state.load(), QpState::kReset, {});
    adapter_.modify_qp(number, QpState::kReset, QpState::kRtr, attributes);
    responder.state.store(QpState::kRts);  // In RTR a first packet would raise an event.
  }
  responder.dynamic = {.number = packet.connection, .target = QpNumber{target.number}};
}

}  // namespace uhca::model
