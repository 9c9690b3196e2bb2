// The daemon's side of an adapter's route cache (model/transport/route.h): it traces the paths, and
// counts the traffic that went by without packets, on their ports and in the Q counters.
#pragma once

#include <unordered_map>

#include "model/transport/privileged/core.h"
#include "model/transport/route.h"
#include "model/transport/send_wqe.h"

namespace uhca::model {

class RouteTable {
 public:
  explicit RouteTable(Core& core) : core_(core) {}

  const Core& core() const { return core_; }
  // Gives a request that has only the addresses of a connected QP, or of a datagram's WQE.
  Request addresses_of(const Qp& qp, Wqe wqe = {}) const;
  // Only a path with its GRH leads beyond a router.
  Path trace(const Qp& qp, const Request& addresses) const;

  RouteFindings learn(const Qp& qp, Wqe wqe = {});
  // Learns the way to a connected QP's peer, and the peer's way back.
  RouteFindings learn_connection(const Qp& qp);

  void collect(const Qp& qp);
  // What a QP has received is in its peer's tallies, and is counted by the QP's present attributes.
  void collect_both_ways(const Qp& qp);
  void collect_datagrams();
  void collect_last(Qp& qp);  // This also drops what has no path to be counted on.

  bool empty() const { return known_.empty(); }
  void clear();
  bool knows_groups() const { return !groups_.empty(); }
  void forget_groups();

 private:
  struct Known {
    Path path;
    RouteEntry* entry;
  };
  struct Collected {
    u64 segments, bytes, further_packets, writes, reads, atomics, reply_packets, reply_bytes;
  };

  RouteFindings learn_group(const Qp& qp, RouteKey key, const Request& addresses);
  // Returns the group's member, and its port, if a packet along this tree would reach just one.
  std::optional<std::pair<PortId, QpNumber>> only_member(const Tree& tree, const Gid& group) const;
  RouteFindings add(RouteKey key, Path path, const Gid& group = {}, QpNumber member = {});

  Collected take_growth(const Qp& qp);
  void collect(const RouteTally& tally);
  const Path* path_for(RouteKey key) const;
  // Returns the table of the adapter that a known path leads to, and the QP there.
  std::pair<RouteTable*, const Qp*> peer_of(const Qp& qp) const;

  Core& core_;
  std::unordered_map<u64, Known> known_;
  // Each multicast key is traced once, for the first group that uses it, whatever that finds.
  std::unordered_map<u64, Gid> groups_;
  std::unordered_map<u32, Collected> collected_;  // A QP number's tallies never start again.
  std::unordered_map<const RouteTally*, Traffic> tallied_;  // Nor do these.
};

}  // namespace uhca::model
