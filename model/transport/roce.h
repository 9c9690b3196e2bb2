// Which RoCE packets a QP takes, by its port's GID table. Both forms of delivery use this.
#pragma once

#include "ib/subnet.h"
#include "model/shared/objects.h"

namespace uhca::model {

inline const RoceAddress& own_address(const PortState& port, const AddressVector& path) {
  return port.roce[path.gid_index % port.roce.size()];
}

// A tag with no VLAN gives only a priority.
inline bool is_in_vlan_of(const RoceAddress& own, const Encapsulation& link) {
  return (own.is_tagged ? own.vlan : 0) == vlan_in(link.tag.value_or(0));
}

inline bool is_for(const RoceAddress& own, const Grh& grh, const Encapsulation& link) {
  return own.version == link.version && !own.is_empty() && is_in_vlan_of(own, link) &&
         (is_group(link.destination) ||
          (own.gid == grh.destination && own.mac == link.destination));
}

// A datagram may be for any entry of the table. A connection has one, and one peer.
inline bool is_addressed_to(const PortState& port, const Qp& qp, const Grh& grh,
                            const Encapsulation& link) {
  if (const AddressVector& path = qp.attributes.path; path.is_roce)
    return grh.source == path.destination && is_for(own_address(port, path), grh, link);
  return std::ranges::any_of(port.roce, [&](const auto& own) { return is_for(own, grh, link); });
}

// This is where FabricState::adapters_by_lid remembers a RoCE GID.
inline u32 hint_index(const Gid& gid) { return load_be<u32>(&gid[12]) % kUnicastLids; }

}  // namespace uhca::model
