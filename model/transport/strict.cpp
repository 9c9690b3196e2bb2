#include "model/transport/strict.h"

#include <algorithm>

#include "ib/gid.h"
#include "model/transport/roce.h"

namespace uhca::model {

LocalQp find_local_qp(Arena& arena, const PortState& seeker, PeerAddress address, QpNumber number) {
  const u64 prefix = prefix_of(seeker.gids[0]);
  const bool is_roce = seeker.is_ethernet && address.gid != nullptr;
  const bool is_routed = !is_roce && address.gid != nullptr && is_beyond(prefix, *address.gid);
  const auto is_addressed = [&](const PortState& port) {
    if (is_roce)
      return std::ranges::find(port.roce, *address.gid, &RoceAddress::gid) != port.roce.end();
    if (is_routed) return std::ranges::count(port.gids, *address.gid) != 0;
    return prefix_of(port.gids[0]) == prefix &&
           raw(port.lid) >> port.lmc == raw(address.lid) >> port.lmc;
  };
  const auto adapter_if_addressed = [&](u32 index) {
    AdapterState* adapter = arena.adapter(index);
    return adapter != nullptr && std::ranges::any_of(adapter->ports, is_addressed) ? adapter
                                                                                   : nullptr;
  };

  const FabricState& fabric = arena.fabric();
  const auto& indices = fabric.adapters_by_lid;
  const u32 hint = is_roce ? hint_index(*address.gid) : raw(address.lid);
  const u32 likeliest = hint < indices.size() ? indices[hint].load() : 0;
  if (likeliest == 0 && !is_routed) return {};
  AdapterState* adapter = likeliest != 0 ? adapter_if_addressed(likeliest) : nullptr;
  // Subnets share LIDs, and beyond a router a LID says nothing.
  for (u32 index = fabric.last_adapter.load(); adapter == nullptr && index != 0; --index)
    adapter = adapter_if_addressed(index);

  if (adapter == nullptr || raw(number) >= adapter->qps.size()) return {};
  Qp& qp = adapter->qp(number);
  if (qp.state.load() == QpState::kReset || !is_addressed(adapter->ports[qp.attributes.port]))
    return {};
  return {adapter, &qp};
}

}  // namespace uhca::model
