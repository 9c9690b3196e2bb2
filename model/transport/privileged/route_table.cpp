#include "model/transport/privileged/route_table.h"

#include <algorithm>

#include "model/transport/traffic.h"

namespace uhca::model {
namespace {

RouteKey connection_key(const Qp& qp) { return route_key(qp.attributes, qp.attributes.path); }

u64 segments_of(const Qp& qp) { return qp.send.segments.value() + qp.send.fast_messages(); }

void account(Fabric& network, const Path* path, Traffic traffic) {
  if (path != nullptr && traffic.packets != 0) network.account(*path, traffic);
}

}  // namespace

Request RouteTable::addresses_of(const Qp& qp, Wqe wqe) const {
  Request addresses{.transport = transport_of(qp.config.service)};
  address(core_.state, qp, wqe, addresses);
  return addresses;
}

Path RouteTable::trace(const Qp& qp, const Request& addresses) const {
  return core_.engine.network().trace({core_.port_of(qp), addresses.slid, addresses.dlid,
                                       addresses.sl, addresses.pkey, addresses.grh,
                                       addresses.ethernet});
}

RouteFindings RouteTable::learn(const Qp& qp, Wqe wqe) {
  Request addresses{.transport = transport_of(qp.config.service)};
  const RouteKey key = address(core_.state, qp, wqe, addresses);
  if (is_multicast(addresses.dlid)) return learn_group(qp, key, addresses);
  if (path_for(key) != nullptr) return {.clean = true};
  const std::optional<Encapsulation>& ethernet = addresses.ethernet;
  if (ethernet ? is_group(ethernet->destination) : key.dlid == 0 || key.dlid >= 0xc000) return {};
  addresses.grh.reset();  // The route serves every GID behind its LID.
  return add(key, trace(qp, addresses));
}

// Only a group with one member gets a route. A larger one needs packets, so that all its members
// see one order.
RouteFindings RouteTable::learn_group(const Qp& qp, RouteKey key, const Request& addresses) {
  if (!is_for_group(addresses)) return {};
  const Gid& group = addresses.grh->destination;
  if (const auto [known, fresh] = groups_.emplace(std::bit_cast<u64>(key), group); !fresh)
    return {.clean = known->second == group && path_for(key) != nullptr};
  Tree tree = core_.engine.network().trace_group(
      {core_.port_of(qp), addresses.slid, addresses.dlid, addresses.sl, addresses.pkey});
  const auto member = only_member(tree, group);
  if (!member) return {};
  tree.destination = member->first;
  return add(key, std::move(tree), group, member->second);
}

std::optional<std::pair<PortId, QpNumber>> RouteTable::only_member(const Tree& tree,
                                                                   const Gid& group) const {
  std::optional<std::pair<PortId, QpNumber>> only;
  for (const PortId host : tree.hosts) {
    const RouteTable* peer = core_.engine.routes_of(host);
    if (peer == nullptr || !peer->core_.groups.contains(group)) continue;
    const std::set<u32>& members = peer->core_.groups.at(group);
    const Qp& member = peer->core_.state.qps[*members.begin()];
    // A member on this adapter may refuse its own messages, and a route cannot tell who is sending.
    const bool is_choosy = peer == this && member.config.block_own_multicast;
    if (only || members.size() > 1 || is_choosy) return std::nullopt;
    only = {host, QpNumber{member.number}};
  }
  return only;
}

RouteFindings RouteTable::add(RouteKey key, Path path, const Gid& group, QpNumber member) {
  const RouteTable* peer = path.clean ? core_.engine.routes_of(path.destination) : nullptr;
  if (peer == nullptr) return {};

  const auto bucket = route_bucket(core_.state, key);
  const auto entry = std::ranges::find_if(
      bucket, [](const RouteEntry& candidate) { return candidate.route.load().key == 0; });
  if (entry == bucket.end()) return {};  // The cache is full here, so packets must do.
  entry->group = group;
  entry->member = member;
  entry->route.store({std::bit_cast<u64>(key), peer->core_.state.index,
                      static_cast<u8>(path.destination.number - peer->core_.function.index),
                      path.mtu});
  known_[std::bit_cast<u64>(key)] = {std::move(path), &*entry};
  return {.clean = true, .news = true};
}

RouteFindings RouteTable::learn_connection(const Qp& qp) {
  const RouteFindings there = learn(qp);
  const auto [peer, responder] = peer_of(qp);
  if (peer == nullptr || responder->state.load() < QpState::kRtr) return {.news = there.news};
  // A datagram QP has no way back to learn.
  if (transport_of(responder->config.service) == Transport::kUd) return {.news = there.news};
  const RouteFindings back = peer->learn(*responder);
  return {.clean = back.clean, .news = there.news || back.news};
}

const Path* RouteTable::path_for(RouteKey key) const {
  const auto found = known_.find(std::bit_cast<u64>(key));
  return found == known_.end() ? nullptr : &found->second.path;
}

std::pair<RouteTable*, const Qp*> RouteTable::peer_of(const Qp& qp) const {
  const Path* path = path_for(connection_key(qp));
  RouteTable* peer = path != nullptr ? core_.engine.routes_of(path->destination) : nullptr;
  return {peer, peer != nullptr ? &peer->core_.state.qp(qp.attributes.remote_qp) : nullptr};
}

RouteTable::Collected RouteTable::take_growth(const Qp& qp) {
  const SendState& send = qp.send;
  const Collected total{segments_of(qp),
                        send.bytes.value(),
                        send.further_packets.value(),
                        send.writes.value() + send.fast_writes.value(),
                        send.reads.value(),
                        send.atomics.value(),
                        send.reply_packets.value(),
                        send.reply_bytes.value()};
  const Collected old = std::exchange(collected_[qp.number], total);
  return {total.segments - old.segments,
          total.bytes - old.bytes,
          total.further_packets - old.further_packets,
          total.writes - old.writes,
          total.reads - old.reads,
          total.atomics - old.atomics,
          total.reply_packets - old.reply_packets,
          total.reply_bytes - old.reply_bytes};
}

void RouteTable::collect(const RouteTally& tally) {
  const Traffic total{tally.packets.value(), tally.bytes.value()};
  if (total.packets == 0 || total.packets == tallied_[&tally].packets) return;
  const Traffic old = std::exchange(tallied_[&tally], total);
  account(core_.engine.network(), path_for(std::bit_cast<RouteKey>(tally.key.load())),
          {total.packets - old.packets, total.bytes - old.bytes});
}

void RouteTable::collect(const Qp& qp) {
  if (qp.config.service == Service::kUd) {
    for (const RouteTally& tally : qp.datagrams) collect(tally);
  }
  if (segments_of(qp) == 0) return;
  const auto [peer, responder] = peer_of(qp);
  if (peer == nullptr) return;
  const Collected grown = take_growth(qp);
  peer->core_.state.count(*responder, QCounter::kWriteRequests, grown.writes);
  peer->core_.state.count(*responder, QCounter::kReadRequests, grown.reads);
  peer->core_.state.count(*responder, QCounter::kAtomicRequests, grown.atomics);

  Fabric& network = core_.engine.network();
  account(network, path_for(connection_key(qp)),
          {grown.segments + grown.further_packets, grown.bytes});

  // The requester may be between two tallies, so the difference can be one short.
  const u64 replies = grown.reads + grown.atomics;
  const bool acknowledged = qp.config.service != Service::kUc && grown.segments > replies;
  const u64 acks = acknowledged ? grown.segments - replies : 0;
  // The responder's number may be a datagram QP's by now, whose addresses are in its WQEs.
  Request back{.transport = Transport::kRc};
  address(peer->core_.state, *responder, {}, back);
  const u64 ack_bytes =
      frame_bytes(back) + dynamic_bytes(transport_of(qp.config.service)) + kAethBytes;
  // A destroyed QP keeps its attributes for as long as its number rests.
  account(network, peer->path_for(connection_key(*responder)),
          {acks + grown.reply_packets, acks * ack_bytes + grown.reply_bytes});
}

void RouteTable::collect_both_ways(const Qp& qp) {
  collect(qp);
  if (const auto [peer, other] = peer_of(qp); peer != nullptr) peer->collect(*other);
}

void RouteTable::collect_last(Qp& qp) {
  collect_both_ways(qp);
  if (qp.config.service == Service::kUd) {
    for (RouteTally& tally : qp.datagrams) tally.key.store(0);
  }
  if (segments_of(qp) != 0) take_growth(qp);
}

void RouteTable::collect_datagrams() {
  for (const auto& [key, known] : known_) {
    if (known.entry->packets.load() == 0) continue;
    core_.engine.network().account(
        known.path, {known.entry->packets.exchange(0), known.entry->bytes.exchange(0)});
  }
}

void RouteTable::clear() {
  for (const auto& [key, known] : known_) known.entry->route.store({});
  known_.clear();
  groups_.clear();
}

void RouteTable::forget_groups() {
  for (const auto& [key, group] : std::exchange(groups_, {})) {
    if (const auto known = known_.extract(key)) known.mapped().entry->route.store({});
  }
}

}  // namespace uhca::model
