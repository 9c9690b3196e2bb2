#include "cli/impact/paths.h"

#include <bit>

namespace uhca::impact {
namespace {

// Switches that cables join form a piece. This gives each switch the number of its piece, or kNone
// if the switch is gone.
using Pieces = std::vector<u32>;

// A host has ports in these pieces, which are sorted and distinct.
using Membership = std::vector<u32>;

Pieces find_pieces(const Network& network, const auto& is_usable) {
  Pieces pieces(network.switches.size(), kNone);
  std::vector<u32> pending;
  for (u32 first = 0; first < pieces.size(); ++first) {
    if (pieces[first] != kNone) continue;
    pieces[first] = first;
    for (pending = {first}; !pending.empty();) {
      const Switch& here = network.switches[pending.back()];
      pending.pop_back();
      for (const u32 index : here.trunks) {
        const Exit& exit = network.exits[index];
        if (pieces[exit.next] != kNone || !is_usable(exit)) continue;
        pieces[exit.next] = first;
        pending.push_back(exit.next);
      }
    }
  }
  return pieces;
}

Pieces pieces_at(const Network& network, When when) {
  return find_pieces(network,
                     [&](const Exit& exit) { return network.cables[exit.cable].works(when); });
}

Membership membership(std::span<const Group::Entry> entries, const Pieces& pieces, When when) {
  Membership joined;
  for (const Group::Entry& entry : entries) {
    const u32 piece = pieces[entry.a_switch];
    if (piece == kNone || (entry.failing && when == When::kAfter)) continue;
    if (std::ranges::count(joined, piece) == 0) joined.push_back(piece);
  }
  std::ranges::sort(joined);
  return joined;
}

// Two hosts have a path if they share a piece. They may share several, so the census counts the
// hosts that are in every piece of a set, and applies inclusion and exclusion.
class Census {
 public:
  Census(const Network& network, const Pieces& pieces, When when) {
    for (const Group& group : network.groups) {
      for_each_subset(membership(group.entries, pieces, when),
                      [&](const Membership& subset) { hosts_in_[subset] += group.hosts.size(); });
    }
  }

  u64 hosts_in(u32 piece) const { return hosts_in_.at({piece}); }

  u64 joined_pairs() const {
    std::int64_t pairs = 0;
    for (const auto& [subset, hosts] : hosts_in_) pairs += sign(subset) * hosts * (hosts - 1);
    return pairs;
  }

  // Counts the other hosts that one host reaches through these of its pieces.
  u64 peers(const Membership& pieces) const {
    std::int64_t peers = 0;
    for_each_subset(pieces, [&](const Membership& subset) {
      peers += sign(subset) * (hosts_in_.at(subset) - 1);
    });
    return peers;
  }

 private:
  static int sign(const Membership& subset) { return subset.size() % 2 == 1 ? 1 : -1; }

  static void for_each_subset(const Membership& whole, const auto& visit) {
    Membership subset;
    for (u32 mask = 1; mask < 1U << whole.size(); ++mask) {
      subset.clear();
      for (u32 rest = mask; rest != 0; rest &= rest - 1) {
        subset.push_back(whole[std::countr_zero(rest)]);
      }
      visit(subset);
    }
  }

  std::map<Membership, std::int64_t> hosts_in_;
};

// Only the loss of an articulation point or of a bridge can split a piece.
struct WeakPoints {
  std::vector<bool> switches;
  std::vector<u32> cables;
};

// This is Hopcroft and Tarjan's depth-first search, with a stack of its own for long chains.
WeakPoints find_weak_points(const Network& network) {
  struct Visit {
    u32 depth = kNone;
    u32 highest = kNone;  // One more cable from the switch's subtree reaches up to this depth.
    u32 cable = kNone;    // The search came in by this.
    u32 trunks_tried = 0;
    u32 dependants = 0;  // This many subtrees have no way round the switch.
  };
  WeakPoints weak;
  std::vector<Visit> visits(network.switches.size());
  for (u32 root = 0; root < visits.size(); ++root) {
    if (visits[root].depth != kNone) continue;
    visits[root] = {0, 0};
    for (std::vector<u32> stack{root}; !stack.empty();) {
      Visit& visit = visits[stack.back()];
      const std::vector<u32>& trunks = network.switches[stack.back()].trunks;
      if (visit.trunks_tried < trunks.size()) {
        const Exit& exit = network.exits[trunks[visit.trunks_tried++]];
        if (visits[exit.next].depth == kNone) {
          visits[exit.next] = {visit.depth + 1, visit.depth + 1, exit.cable};
          stack.push_back(exit.next);
        } else if (exit.cable != visit.cable) {
          visit.highest = std::min(visit.highest, visits[exit.next].depth);
        }
        continue;
      }
      stack.pop_back();
      if (stack.empty()) break;
      Visit& parent = visits[stack.back()];
      parent.highest = std::min(parent.highest, visit.highest);
      if (visit.highest >= parent.depth) ++parent.dependants;
      if (visit.highest > parent.depth) weak.cables.push_back(visit.cable);
    }
  }
  for (const Visit& visit : visits) {
    weak.switches.push_back(visit.dependants > (visit.depth == 0 ? 1U : 0U));
  }
  return weak;
}

}  // namespace

u64 count_joined_pairs(const Network& network, When when) {
  return Census(network, pieces_at(network, when), when).joined_pairs();
}

std::vector<u32> find_lost_hosts(const Network& network) {
  const Pieces subnets = pieces_at(network, When::kNow);
  const Pieces pieces = pieces_at(network, When::kAfter);
  const Census census(network, pieces, When::kAfter);
  // A piece's number is that of one of its switches, which gives its subnet.
  std::vector<u32> largest(subnets.size(), kNone);
  for (const Group& group : network.groups) {
    for (const u32 piece : membership(group.entries, pieces, When::kAfter)) {
      u32& best = largest[subnets[piece]];
      if (best == kNone || census.hosts_in(piece) > census.hosts_in(best)) best = piece;
    }
  }
  const auto lives_on = [&](u32 piece) { return largest[subnets[piece]] == piece; };
  std::vector<u32> lost;
  for (u32 host = 0; host < network.hosts.size(); ++host) {
    const auto& entries = network.groups[network.hosts[host].group].entries;
    if (entries.empty()) continue;
    if (std::ranges::none_of(membership(entries, pieces, When::kAfter), lives_on)) {
      lost.push_back(host);
    }
  }
  return lost;
}

Cuts count_cuts(const Network& network) {
  const Pieces whole = pieces_at(network, When::kNow);
  const Census census(network, whole, When::kNow);
  const u64 joined = census.joined_pairs();
  const auto cut_in = [&](const Pieces& pieces) {
    return joined - Census(network, pieces, When::kNow).joined_pairs();
  };
  Cuts cuts{std::vector<u64>(network.switches.size()), std::vector<u64>(network.cables.size())};

  std::vector<bool> has_hosts(network.switches.size());
  for (const Host& host : network.hosts) {
    const auto& entries = network.groups[host.group].entries;
    const u64 peers = census.peers(membership(entries, whole, When::kNow));
    for (size_t slot = 0; slot < entries.size(); ++slot) {
      has_hosts[entries[slot].a_switch] = true;
      auto others = entries;
      others.erase(others.begin() + slot);
      const u64 kept = census.peers(membership(others, whole, When::kNow));
      cuts.by_cable[host.ports[slot].cable] = 2 * (peers - kept);
    }
  }

  const WeakPoints weak = find_weak_points(network);
  for (const u32 cable : weak.cables) {
    cuts.by_cable[cable] =
        cut_in(find_pieces(network, [&](const Exit& exit) { return exit.cable != cable; }));
  }
  for (u32 gone = 0; gone < network.switches.size(); ++gone) {
    const Switch& failed = network.switches[gone];
    if (failed.imaginary() || (!weak.switches[gone] && !has_hosts[gone])) continue;
    const auto avoids_it = [&](const Exit& exit) {
      return exit.next != gone && exit.port.node != failed.node;
    };
    Pieces pieces = weak.switches[gone] ? find_pieces(network, avoids_it) : whole;
    pieces[gone] = kNone;
    cuts.by_switch[gone] = cut_in(pieces);
  }
  return cuts;
}

}  // namespace uhca::impact
