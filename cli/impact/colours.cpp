#include "cli/impact/present.h"

namespace uhca::impact {
namespace {

using Shade = cli::Colouring::Shade;

enum OutageShade : u8 { kFailing, kLost, kMuchBusier, kBusier };
constexpr Shade kOutageShades[] = {
    {"failing", "#ef5350", "fails"},
    {"lost", "#ce93d8", "host is lost"},
    {"much-busier", "#fb8c00", "carries at least 1.5 times the routes, if they are spread evenly"},
    {"busier", "#fdd835", "carries more routes, if they are spread evenly"},
};

// Cuts and disturbances have three shades each, from the worst.
enum RankShade : u8 { kCuts = 0, kDisturbs = 3, kHarmless = 6 };
constexpr Shade kRankShades[] = {
    {"cuts", "#e53935", "cuts 10% of the pairs or more"},
    {"cuts", "#ef7b79", "cuts 1% or more"},
    {"cuts", "#f8bbd0", "cuts under 1%"},
    {"disturbs", "#fb8c00", "cuts none, and disturbs 10% of the pairs or more"},
    {"disturbs", "#fdd835", "cuts none, and disturbs 1% or more"},
    {"disturbs", "#dce775", "cuts none, and disturbs under 1%"},
    {"harmless", "#a5d6a7", "cuts and disturbs none"},
};

const Shade* shade_of(const RankedPart& part, u64 all_pairs) {
  const u64 pairs = part.cut != 0 ? part.cut : part.disturbed;
  if (pairs == 0) return &kRankShades[kHarmless];
  const int mildness = (pairs * 10 < all_pairs ? 1 : 0) + (pairs * 100 < all_pairs ? 1 : 0);
  return &kRankShades[(part.cut != 0 ? kCuts : kDisturbs) + mildness];
}

// Both ends of a cable give the same key.
std::pair<u32, u32> cable_key(const status::Report& report, u32 node, u32 port) {
  const status::Peer peer = *report.nodes[node].ports[port - 1].peer;
  return std::min(std::pair(node, port), std::pair(peer.node, peer.port));
}

}  // namespace

cli::Colouring in_colours(const Outage& outage, const status::Report& report) {
  cli::Colouring colouring{"What the failure would do"};
  for (const auto& [port, now, after] : outage.load_changes) {
    if (after <= now) continue;
    // The direction that gains more gives the cable its colour.
    auto& mark = colouring.cables[cable_key(report, port.node, port.port)];
    if (mark.shade == &kOutageShades[kMuchBusier]) continue;
    mark = {&kOutageShades[after >= 1.5 * now ? kMuchBusier : kBusier],
            fmt::format("{} to {}", now, after)};
  }
  for (const u32 node : outage.lost_nodes) colouring.nodes[node] = {&kOutageShades[kLost]};
  for (const Part& part : outage.parts) {
    const auto [node, number] = part.place;
    if (number == 0) colouring.nodes[node] = {&kOutageShades[kFailing]};
    for (const status::Port& port : report.nodes[node].ports) {
      if (!port.peer || (number != 0 && number != port.number)) continue;
      colouring.cables[cable_key(report, node, port.number)] = {&kOutageShades[kFailing]};
    }
  }
  return colouring;
}

cli::Colouring in_colours(const Ranking& ranking, const status::Report& /*report*/) {
  cli::Colouring colouring{"If it alone failed, a switch or cable"};
  const auto mark = [&](const RankedPart& part) {
    return cli::Colouring::Mark{shade_of(part, ranking.pairs),
                                part.cut != 0 ? fmt::format("cuts {}", part.cut)
                                              : fmt::format("disturbs {}", part.disturbed)};
  };
  for (const RankedPart& part : ranking.switches) {
    if (!part.down) colouring.nodes[part.place.node] = mark(part);
  }
  for (const RankedPart& part : ranking.cables) {
    if (!part.down) colouring.cables[{part.place.node, part.place.port}] = mark(part);
  }
  return colouring;
}

}  // namespace uhca::impact
