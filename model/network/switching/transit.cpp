#include "model/network/switching/transit.h"

#include "ib/codec.h"
#include "ib/frame_codec.h"

namespace uhca::model {
namespace {

// Delaying cables hold this many packets in all, and discard the rest as a congested port would.
constexpr size_t kMostHeldPackets = 32'768;
// This bound lets the loop serve its descriptors even if two agents answer each other for ever.
constexpr size_t kDeliveriesPerTurn = 1024;

Traffic traffic_of(const Packet& packet) { return {1, wire_bytes(packet)}; }

TrafficKind kind_of(const Packet& packet) {
  return {packet.is_for_group(),
          packet.vl != kManagementVl ? std::optional(packet.sl) : std::nullopt};
}

// An adapter loops its plain frames back by rules of its own.
bool is_for_sender(const EndPort& end, const Packet& packet) {
  if (!packet.ethernet) return end.owns(packet.dlid);
  return !packet.is_plain_frame() && packet.ethernet->destination == packet.ethernet->source;
}

}  // namespace

void Transit::send(PortId from, Packet packet) {
  if (capture_ != nullptr) {
    // The capture shows the VL of the first link. An SL that maps to 15 is dropped there.
    if (const u8 vl = vl_for(subnet_[from], 0, packet); vl != kManagementVl) packet.vl = vl;
    capture_->write(encode(packet));
  }
  relay(from, std::move(packet));
}

void Transit::relay(PortId from, Packet packet) {
  ++journey_;
  if (subnet_[from.node].has_enhanced_port0 && !leave_port0(from.node, packet)) return;
  if (from.number == 0) return forward(from, packet, 0);
  if (!subnet_[from.node].is_switch) {
    if (is_for_sender(subnet_.end(from), packet)) return arrive(from, std::move(packet));
    if (packet.is_for_group() && !packet.is_plain_frame()) arrive(from, packet);
  }
  leave(from, 0, packet, 0);
}

std::optional<Packet> Transit::check_frame(PortId entry, ConstBytes frame) {
  if (subnet_.topology().is_ethernet) {
    if (auto packet = plain_frame(copy_of(frame))) return packet;
  } else if (auto packet = decode(frame)) {
    return std::move(*packet);
  }
  count_drop(subnet_[entry], drops::kDamaged);
  return std::nullopt;
}

void Transit::lead_in(PortId entry, ConstBytes frame) {
  auto packet = check_frame(entry, frame);
  if (!packet) return;
  if (capture_ != nullptr) capture_->write(frame);
  ++journey_;
  const PortId far = *subnet_[entry].peer;
  if (subnet_[far].impairment != nullptr) return impair(far, *packet, 0);
  enter(entry, *packet, 1);
}

void Transit::leave(PortId exit, u8 entry, Packet& packet, u8 hops) {
  const Drop* reason = check_departure(subnet_[exit.node], entry, exit.number, packet);
  if (reason != nullptr) return drop(exit, *reason, packet);
  Port& port = subnet_[exit];
  packet.vl = vl_for(port, entry, packet);
  count_sent(port, traffic_of(packet), kind_of(packet));
  if (port.impairment != nullptr) return impair(exit, packet, hops);
  cross(exit, packet, hops);
}

void Transit::impair(PortId exit, Packet& packet, u8 hops) {
  Port& port = subnet_[exit];
  const Impairment::Fate fate = port.impairment->next();
  // The receiver counts a bad symbol both for a packet that noise destroys and for one it damages.
  if (fate.lost || fate.flipped_bit) subnet_[*port.peer].counters.add(Counter::kSymbolErrors);
  if (fate.lost) return;
  if (fate.flipped_bit) return damage(exit, packet, *fate.flipped_bit);
  if (fate.duplicated) hold(exit, packet, hops, fate.held_until.value_or(Clock::now()));
  if (fate.held_until) return hold(exit, std::move(packet), hops, *fate.held_until);
  cross(exit, packet, hops);
}

void Transit::damage(PortId exit, const Packet& packet, u64 bit) {
  // The FCS gives away any one flipped bit.
  if (packet.ethernet) return count_drop(subnet_[*subnet_[exit].peer], drops::kDamaged);
  std::vector<u8> frame = encode(packet);
  frame[bit / 8 % frame.size()] ^= 1U << bit % 8;
  const Port& port = subnet_[exit];
  if (port.remote != nullptr) return port.remote->send(frame);
  if (auto accepted = check_frame(*port.peer, frame)) enter(*port.peer, *accepted, 1);
}

void Transit::hold(PortId exit, Packet packet, u8 hops, Clock::time_point until) {
  Port& port = subnet_[exit];
  if (held_.size() >= kMostHeldPackets) return count_drop(port, drops::kCongested);
  ++port.impairment->held;
  const auto added = held_.emplace(until, Located{exit, std::move(packet), hops});
  if (added == held_.begin()) {
    release_ = loop_.after(until - Clock::now(), [this] { release_held(); });
  }
}

void Transit::release_held() {
  const auto now = Clock::now();
  while (!held_.empty() && held_.begin()->first <= now) {
    auto [exit, packet, hops] = std::move(held_.extract(held_.begin()).mapped());
    --subnet_[exit].impairment->held;
    ++journey_;
    cross(exit, packet, hops);
  }
  if (!held_.empty()) {
    release_ = loop_.after(held_.begin()->first - now, [this] { release_held(); });
  }
  deliver_arrivals();
}

void Transit::cross(PortId exit, Packet& packet, u8 hops) {
  const Port& port = subnet_[exit];
  if (port.remote != nullptr) return port.remote->send(encode(packet));
  enter(*port.peer, packet, hops + 1);
}

void Transit::enter(PortId entry, Packet& packet, u8 hops) {
  const Node& node = subnet_[entry.node];
  count_received(subnet_[entry], traffic_of(packet), kind_of(packet));
  const Drop* reason = check_arrival(node, entry.number, packet);
  // A port that is not ready for a packet ignores it.
  if (reason == &drops::kLinkDown || reason == &drops::kNotActive) return;
  if (reason != nullptr) return drop(entry, *reason, packet);
  if (!node.is_switch) return arrive(entry, std::move(packet));
  if (hops >= kMostHops) return drop(entry, drops::kLoop, packet);
  packet.ethernet ? bridge(entry, packet, hops) : forward(entry, packet, hops);
}

void Transit::bridge(PortId entry, Packet& packet, u8 hops) {
  if (const PortId from = *subnet_[entry].peer; !subnet_[from.node].is_switch)
    bridging_.learn(packet.ethernet->source, from);
  if (const auto exit = bridging_.exit_for(entry.node, *packet.ethernet)) {
    if (*exit != entry.number) leave({entry.node, *exit}, entry.number, packet, hops);
    return;
  }
  for (u8 exit = 1; exit <= subnet_[entry.node].port_count(); ++exit) {
    if (exit == entry.number || !bridging_.floods({entry.node, exit})) continue;
    Packet copy = packet;
    leave({entry.node, exit}, entry.number, copy, hops);
  }
}

void Transit::forward(PortId entry, Packet& packet, u8 hops) {
  if (is_multicast(packet.dlid)) return replicate(entry, packet, hops);
  const Node& node = subnet_[entry.node];
  const u8 exit = unicast_exit(node, entry.number, packet.dlid);
  if (exit == kNoRoute)
    return drop(entry, routing_failure(node, entry.number, packet.dlid), packet);
  if (exit != 0) return leave({entry.node, exit}, entry.number, packet, hops);
  if (!node.has_enhanced_port0 || enter_port0(entry, packet)) arrive(entry, std::move(packet));
}

bool Transit::enter_port0(PortId entry, const Packet& packet) {
  const PortId own{entry.node, 0};
  const Drop* reason = check_departure(subnet_[own.node], entry.number, 0, packet);
  if (reason != nullptr) drop(own, *reason, packet);
  if (reason == nullptr) count_received(subnet_[own], traffic_of(packet), kind_of(packet));
  return reason == nullptr;
}

bool Transit::leave_port0(NodeId a_switch, const Packet& packet) {
  const PortId own{a_switch, 0};
  const bool may_send = packet.vl == kManagementVl || subnet_[own].state == ib::PortState::kActive;
  if (!may_send) drop(own, drops::kNotActive, packet);
  if (may_send) count_sent(subnet_[own], traffic_of(packet), kind_of(packet));
  return may_send;
}

void Transit::replicate(PortId entry, const Packet& packet, u8 hops) {
  Node& node = subnet_[entry.node];
  if (std::exchange(node.last_flood, journey_) == journey_)
    return drop(entry, drops::kLoop, packet);
  for (u8 exit = 1; exit <= node.port_count(); ++exit) {
    if (exit == entry.number || !is_multicast_exit(node, exit, packet.dlid)) continue;
    Packet copy = packet;
    leave({entry.node, exit}, entry.number, copy, hops);
  }
}

// The packet enters the next subnet as a new one, so a capture has it once for each.
void Transit::route(PortId entry, Packet& packet) {
  NextHop hop;
  if (const Drop* reason = routing_.route(entry.node, *packet.grh, hop))
    return drop(entry, *reason, packet);
  const PortId exit{entry.node, hop.exit};
  --packet.grh->hop_limit;
  packet.slid = subnet_.end(exit).lid;
  packet.dlid = hop.dlid;
  send(exit, std::move(packet));
}

void Transit::drop(PortId where, const Drop& reason, const Packet& packet) {
  count_drop(subnet_[where], reason);
  if (&reason == &drops::kInboundPartition || &reason == &drops::kOutboundPartition) {
    listener_.barred(where, packet);
  }
}

void Transit::arrive(PortId entry, Packet packet) {
  if (RemoteCable* foreign = packet.ethernet ? subnet_[entry].foreign_adapter : nullptr)
    return foreign->send(encode(packet));
  if ((packet.ethernet || packet.is_for_group()) && subnet_.endpoint(entry) == nullptr) return;
  arrivals_.push_back({entry, std::move(packet)});
  if (!std::exchange(delivery_due_, true)) {
    delivery_ = loop_.after({}, [this] { deliver_arrivals(); });
  }
}

bool Transit::has_full_turn() const { return arrivals_.size() >= kDeliveriesPerTurn; }

void Transit::deliver_arrivals() {
  delivery_due_ = true;
  size_t count = 0;
  for (; count < kDeliveriesPerTurn && count < arrivals_.size(); ++count) {
    Located arrival = std::move(arrivals_[count]);
    Packet& packet = arrival.packet;
    if (packet.ethernet) {
      subnet_.deliver(arrival.port, packet);
    } else if (packet.grh && packet.vl != kManagementVl &&
               routing_.is_in_transit(arrival.port, *packet.grh)) {
      route(arrival.port, packet);
    } else {
      listener_.arrived(arrival.port, packet);
    }
  }
  arrivals_.erase(arrivals_.begin(), arrivals_.begin() + count);
  delivery_due_ = !arrivals_.empty();
  if (delivery_due_) {
    delivery_ = loop_.after({}, [this] { deliver_arrivals(); });
  } else {
    forget_idle_impairments();
  }
}

void Transit::set_fault(PortId exit, const std::optional<CableFault>& fault) {
  auto& impairment = subnet_[exit].impairment;
  if (fault) {
    if (impairment == nullptr) impairment = std::make_unique<Impairment>();
    impairment->set(fault, u64{raw(exit.node)} << 8 | exit.number);
    subnet_.paths_changed();
  } else if (impairment != nullptr && impairment->fault()) {
    impairment->set(std::nullopt, 0);
    restored_.push_back(exit);
    if (arrivals_.empty()) forget_idle_impairments();
  }
}

void Transit::lose_held(PortId exit) {
  const auto& impairment = subnet_[exit].impairment;
  if (impairment == nullptr || std::exchange(impairment->held, 0) == 0) return;
  std::erase_if(held_, [exit](const auto& each) { return each.second.port == exit; });
}

// A path is clean again only when nothing that was sent along it is still on its way.
void Transit::forget_idle_impairments() {
  std::erase_if(restored_, [this](PortId exit) {
    auto& impairment = subnet_[exit].impairment;
    if (impairment == nullptr || impairment->fault()) return true;
    if (impairment->held != 0) return false;
    impairment.reset();
    subnet_.paths_changed();
    return true;
  });
}

Result<> Transit::start_capture(const std::string& path) {
  if (capture_ != nullptr) return fail(EBUSY, "this fabric is already being captured");
  capture_ = TRY(Capture::create(loop_, path, subnet_.topology().is_ethernet));
  subnet_.paths_changed();
  return {};
}

Result<> Transit::stop_capture() {
  if (capture_ == nullptr) return {};
  const auto capture = std::move(capture_);
  subnet_.paths_changed();
  return capture->flush();
}

}  // namespace uhca::model
