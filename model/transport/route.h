// An adapter's cache of clean paths. The daemon fills it, and empties it when the fabric changes.
#pragma once

#include "model/shared/objects.h"

namespace uhca::model {

struct RouteFindings {
  bool clean = false;
  bool news = false;  // Something was not in the cache before.
};

inline RouteKey route_key(const QpAttributes& attributes, const AddressVector& path) {
  if (path.is_roce) {
    const u64 mac = number_of(path.mac);
    return std::bit_cast<RouteKey>(EthernetRouteKey{(mac ^ mac >> 34 << 20) & ((u64{1} << 34) - 1),
                                                    attributes.port & 3U,
                                                    entropy_of(path.source_port)});
  }
  return {raw(path.dlid), path.sl & 0xfU, path.path_bits & 0x7fU, attributes.pkey_index & 0x7fU,
          attributes.port & 3U};
}

// Returns the entries where a key may be.
inline std::span<RouteEntry, kRouteProbes> route_bucket(AdapterState& adapter, RouteKey key) {
  const u64 hash = std::bit_cast<u64>(key) * 0x9e3779b97f4a7c15 >> (64 - kLogRoutes);
  return std::span<RouteEntry, kRouteProbes>(&adapter.routes[hash], kRouteProbes);
}

// Returns null if the path is unknown or not clean.
inline RouteEntry* find_route(AdapterState& adapter, RouteKey key, Route& route) {
  for (RouteEntry& entry : route_bucket(adapter, key)) {
    route = entry.route.load(std::memory_order_acquire);
    if (route.key == std::bit_cast<u64>(key)) [[likely]]
      return &entry;
  }
  return nullptr;
}

}  // namespace uhca::model
