#include "model/transport/addressing.h"

#include "ib/gid.h"
#include "ib/subnet.h"

namespace uhca::model {
namespace {

// In place of the SL, a RoCE packet's CQE says which header the packet had. It also has the tag.
void describe_roce(const Request& request, mlx5_cqe64& cqe) {
  const Encapsulation& link = *request.ethernet;
  const u32 header = link.version == RoceVersion::kV1 ? 0 : is_ipv4(request.grh->source) ? 2 : 1;
  cqe.flags_rqpn |= big_endian(header << 24);
  if (!link.tag) return;
  cqe.l4_hdr_type_etc = 1;
  cqe.vlan_info = big_endian(*link.tag);
}

}  // namespace

bool is_for_unlisted_gid(const PortState& port, const Qp& qp, const Gid& destination) {
  // A host that must send a GRH names the subnet administrator by a well-known GUID.
  if (qp.config.service == Service::kGsi && load_be<u64>(&destination[8]) == ib::kAdministratorGuid)
    return true;
  return std::ranges::any_of(port.gids,
                             [&](const Gid& gid) { return answers_to(gid, destination); });
}

u16 matching_pkey(const PortState& port, const Request& request) {
  u16 best = 0;
  for (const u16 pkey : port.pkeys) {
    if (pkeys_match(request.pkey, pkey)) best = std::max(best, pkey);
  }
  return best;
}

bool any_pkey_will_do(const PortState& port, const Qp& qp, const Request& request) {
  return qp.config.service == Service::kSmi ||
         (qp.config.service == Service::kGsi && matching_pkey(port, request) != 0);
}

Origin origin_of(const AdapterState& adapter, const Qp& qp, const Request& request) {
  mlx5_cqe64 cqe{};
  const bool datagram = request.transport == Transport::kUd;
  const u32 source = raw(datagram ? request.source_qp : qp.attributes.remote_qp);
  cqe.flags_rqpn = big_endian(u32{datagram && request.grh} << 28 | u32{request.sl} << 24 | source);
  cqe.slid = big_endian(raw(request.slid));
  cqe.ml_path = raw(request.dlid) & ((1U << adapter.ports[request.port].lmc) - 1);
  if (request.ethernet) describe_roce(request, cqe);
  Origin origin;
  std::memcpy(origin.data(), &cqe, origin.size());
  return origin;
}

}  // namespace uhca::model
