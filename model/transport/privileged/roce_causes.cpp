#include "model/transport/privileged/roce_causes.h"

#include "ib/gid.h"

namespace uhca::model {
namespace {

const char* name_of(RoceVersion version) { return version == RoceVersion::kV1 ? "v1" : "v2"; }

std::string vlan_name(u16 vlan) { return vlan != 0 ? fmt::format("VLAN {}", vlan) : "no VLAN"; }

std::string difference(const RoceAddress& own, u32 index, const Request& request) {
  const Encapsulation& link = *request.ethernet;
  if (own.is_empty()) return fmt::format("its GID index {} is empty now", index);
  if (own.gid != request.grh->destination) {
    return fmt::format("its GID index {} has {}, and the packets are for {}", index,
                       ib::to_string(own.gid), ib::to_string(request.grh->destination));
  }
  if (own.version != link.version) {
    return fmt::format(
        "its GID index {} is RoCE {}, and the packets are {}: give both ends an index of one type",
        index, name_of(own.version), name_of(link.version));
  }
  if (!is_in_vlan_of(own, link)) {
    return fmt::format("its GID index {} is in {}, and the packets are in {}", index,
                       vlan_name(own.is_tagged ? own.vlan : 0),
                       vlan_name(vlan_in(link.tag.value_or(0))));
  }
  return fmt::format("its MAC is {}, and the packets are for {}", ib::to_string(own.mac),
                     ib::to_string(link.destination));
}

}  // namespace

std::string why_misaddressed(const PortState& port, const Qp& qp, const Request& request) {
  const Grh& grh = *request.grh;
  if (const AddressVector& path = qp.attributes.path; path.is_roce) {
    if (!is_for(own_address(port, path), grh, *request.ethernet))
      return difference(own_address(port, path), path.gid_index, request);
    return fmt::format("it is connected to GID {}, and the packets are from {}",
                       ib::to_string(path.destination), ib::to_string(grh.source));
  }
  const auto nearest = std::ranges::max_element(port.roce, {}, [&](const RoceAddress& own) {
    return std::pair(own.gid == grh.destination, own.version == request.ethernet->version);
  });
  if (nearest->gid != grh.destination)
    return fmt::format("its port has no GID for {} in that VLAN", ib::to_string(grh.destination));
  return difference(*nearest, nearest - port.roce.begin(), request);
}

}  // namespace uhca::model
