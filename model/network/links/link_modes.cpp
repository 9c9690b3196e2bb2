#include "model/network/links/link_modes.h"

#include <array>

namespace uhca::model {
namespace {

struct WidthBit {
  u8 lanes;
  u8 bit;
};
constexpr std::array<WidthBit, 5> kWidthBits{{{1, 1}, {2, 16}, {4, 2}, {8, 4}, {12, 8}}};

struct SpeedBit {
  LinkSpeed speed;
  u8 LinkModes::* mask;
  u8 bit;
};
constexpr std::array<SpeedBit, 9> kSpeedBits{{
    {LinkSpeed::kSdr, &LinkModes::speeds, 1},
    {LinkSpeed::kDdr, &LinkModes::speeds, 2},
    {LinkSpeed::kQdr, &LinkModes::speeds, 4},
    {LinkSpeed::kFdr10, &LinkModes::fdr10, 1},
    {LinkSpeed::kFdr, &LinkModes::extended, 1},
    {LinkSpeed::kEdr, &LinkModes::extended, 2},
    {LinkSpeed::kHdr, &LinkModes::extended, 4},
    {LinkSpeed::kNdr, &LinkModes::extended, 8},
    {LinkSpeed::kXdr, &LinkModes::extended2, 1},
}};

}  // namespace

LinkModes operator|(const LinkModes& a, const LinkModes& b) {
  LinkModes both = a;
  both.widths |= b.widths;
  for (const SpeedBit& speed : kSpeedBits) both.*speed.mask |= b.*speed.mask;
  return both;
}

LinkModes modes_up_to(LinkRate rate) {
  LinkModes modes;
  for (const auto& [lanes, bit] : kWidthBits) {
    // A port that is better than FDR10 need not have it. Nor need one before HDR have two lanes.
    const bool optional = lanes == 2 && rate.speed < LinkSpeed::kHdr;
    if (lanes == rate.lanes || (lanes < rate.lanes && !optional)) modes.widths |= bit;
  }
  for (const auto& [speed, mask, bit] : kSpeedBits) {
    if (speed == rate.speed || (speed < rate.speed && speed != LinkSpeed::kFdr10)) {
      modes.*mask |= bit;
    }
  }
  return modes;
}

LinkModes active_modes(LinkRate rate) {
  LinkModes modes{.speeds = kSpeedBits[raw(LinkSpeed::kQdr)].bit};
  for (const auto& [lanes, bit] : kWidthBits) {
    if (lanes == rate.lanes) modes.widths = bit;
  }
  const SpeedBit& speed = kSpeedBits[raw(rate.speed)];
  modes.*speed.mask = speed.bit;
  if (rate.speed == LinkSpeed::kXdr) modes.extended = kSpeedBits[raw(LinkSpeed::kNdr)].bit;
  return modes;
}

std::optional<LinkRate> negotiate(const LinkModes& a, const LinkModes& b,
                                  std::optional<LinkRate> limit) {
  u8 best_lanes = 0;
  for (const auto& [lanes, bit] : kWidthBits) {
    if (limit && lanes > limit->lanes) break;
    if ((a.widths & b.widths & bit) != 0) best_lanes = lanes;
  }
  std::optional<LinkRate> best;
  for (const auto& [speed, mask, bit] : kSpeedBits) {
    if (limit && speed > limit->speed) break;
    // A manager that knows only the older fields can slow an XDR link down by disabling NDR.
    if (speed == LinkSpeed::kXdr && !(best && best->speed == LinkSpeed::kNdr)) break;
    if (best_lanes != 0 && (a.*mask & b.*mask & bit) != 0) best = LinkRate{best_lanes, speed};
  }
  return best;
}

}  // namespace uhca::model
