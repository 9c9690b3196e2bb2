// Link widths and speeds as PortInfo's masks have them, and how two ports agree on one of each.
#pragma once

#include <optional>

#include "model/network/topology/topology.h"

namespace uhca::model {

struct LinkModes {
  u8 widths = 0;    // 1x, 4x, 8x, 12x, 2x
  u8 speeds = 0;    // SDR, DDR, QDR
  u8 extended = 0;  // FDR, EDR, HDR, NDR
  u8 fdr10 = 0;
  u8 extended2 = 0;  // XDR
};

LinkModes operator|(const LinkModes& a, const LinkModes& b);

// Returns the modes that a port supports if its best rate is `rate`.
LinkModes modes_up_to(LinkRate rate);

// Returns what a link reports as active. The speeds above QDR show as QDR in the oldest field,
// and XDR shows as NDR in the next.
LinkModes active_modes(LinkRate rate);

// Returns the best rate that both ends enable, if they have any in common within the limit.
std::optional<LinkRate> negotiate(const LinkModes& a, const LinkModes& b,
                                  std::optional<LinkRate> limit = {});

}  // namespace uhca::model
