// What the SA client and the CM know of their own port. Its owner keeps it current.
#pragma once

#include <optional>
#include <vector>

#include "ib/gid.h"
#include "ib/roce.h"

namespace uhca::mad {

using ib::Gid;

struct PortView {
  Guid node_guid{};
  u8 ack_delay = 0;  // the adapter's, as 4.096 us times two to this power
  bool active = false;
  bool requires_grh = false;  // The port neither sends nor takes a packet without one.
  Lid lid{};
  u8 lmc = 0;
  Lid sm_lid{};
  u8 sm_sl = 0;
  std::vector<Gid> gids;
  std::vector<ib::RoceVersion> roce_versions;  // On Ethernet each GID has one.
  std::vector<u16> pkeys;

  bool is_ethernet() const { return !roce_versions.empty(); }
  u64 subnet_prefix() const { return load_be<u64>(gids.at(0).data()); }
  u8 path_bits(Lid own) const { return raw(own) & ((1U << lmc) - 1); }

  std::optional<u8> gid_index(const Gid& gid,
                              ib::RoceVersion version = ib::RoceVersion::kV2) const {
    for (size_t i = 0; i < gids.size(); ++i) {
      if (is_ethernet() ? gids[i] == gid && roce_versions[i] == version
                        : gids[i] == gid || ib::answers_to(gids[i], gid)) {
        return i;
      }
    }
    return std::nullopt;
  }

  // Prefers full membership of the partition.
  std::optional<u16> pkey_index(u16 pkey) const {
    for (const u16 wanted : {u16(pkey | 0x8000), u16(pkey & 0x7fff)}) {
      for (size_t i = 0; i < pkeys.size() && (pkey & 0x7fff) != 0; ++i) {
        if (pkeys[i] == wanted) return i;
      }
    }
    return std::nullopt;
  }
};

}  // namespace uhca::mad
