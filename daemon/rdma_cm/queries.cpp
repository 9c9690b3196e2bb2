#include "daemon/rdma_cm/queries.h"

#include <infiniband/ib.h>
#include <infiniband/umad_sa.h>

#include "base/byte_order.h"

namespace uhca::daemon {
namespace {

// Only RDMA netlink numbers devices. Without a number, librdmacm goes by the GUID.
constexpr u32 kNoDeviceIndex = ~u32{0};

template <class Response>
Response with_device(const Identifier& identifier) {
  Response response{};
  response.ibdev_index = kNoDeviceIndex;
  if (const CmPort* port = identifier.port()) {
    response.node_guid = big_endian(raw(port->view().node_guid));
    response.port_num = port->number();
  }
  return response;
}

std::vector<u8> describe_addresses(const Identifier& identifier, const SocketAddress& source,
                                   const SocketAddress& destination) {
  auto response = with_device<rdma_ucm_query_addr_resp>(identifier);
  response.pkey = big_endian(identifier.path().pkey);
  response.src_size = source.encode(writable_bytes_of(response.src_addr));
  response.dst_size = destination.encode(writable_bytes_of(response.dst_addr));
  return copy_of(bytes_of(response));
}

SocketAddress as_native(const Identifier& identifier, const SocketAddress& address,
                        const mad::Gid& gid) {
  if (address.family == AF_IB) return address;
  return {.family = AF_IB,
          .bytes = gid,
          .pkey = identifier.path().pkey,
          .service_id = u64{identifier.binding().space} << 16 | address.port};
}

std::vector<u8> describe_path(const Identifier& identifier) {
  const std::vector<mad::sa::Path> route = identifier.route();
  const std::array<u32, 2> count{static_cast<u32>(route.size()), 0};
  std::vector<u8> response = copy_of(bytes_of(count));
  // Linux marks an alternate path as primary too.
  for (const mad::sa::Path& path : route) {
    ib_path_rec_data entry{.flags = IB_PATH_GMP | IB_PATH_PRIMARY | IB_PATH_BIDIRECTIONAL};
    path.encode(writable_bytes_of(entry.path_rec));
    append(response, bytes_of(entry));
  }
  return response;
}

ib_user_path_rec record_of(const mad::sa::Path& path) {
  ib_user_path_rec record{.dlid = big_endian(raw(path.dlid)),
                          .slid = big_endian(raw(path.slid)),
                          .flow_label = big_endian(path.flow_label),
                          .reversible = 1,
                          .mtu = path.mtu,
                          .pkey = big_endian(path.pkey),
                          .hop_limit = path.hop_limit,
                          .traffic_class = path.traffic_class,
                          .numb_path = 1,
                          .sl = path.sl,
                          .mtu_selector = UMAD_SA_SELECTOR_EXACTLY,
                          .rate_selector = UMAD_SA_SELECTOR_EXACTLY,
                          .rate = path.rate,
                          .packet_life_time_selector = UMAD_SA_SELECTOR_EXACTLY,
                          .packet_life_time = path.packet_life};
  std::ranges::copy(path.dgid, record.dgid);
  std::ranges::copy(path.sgid, record.sgid);
  return record;
}

}  // namespace

rdma_ucm_query_route_resp describe_route(const Identifier& identifier) {
  auto response = with_device<rdma_ucm_query_route_resp>(identifier);
  identifier.source().encode(writable_bytes_of(response.src_addr));
  identifier.destination().encode(writable_bytes_of(response.dst_addr));
  const std::vector<mad::sa::Path> route = identifier.route();
  response.num_paths = route.size();
  response.ib_route[0] = record_of(identifier.path());  // Its GIDs are known before the route is.
  if (route.size() > 1) response.ib_route[1] = record_of(route[1]);
  return response;
}

Result<std::vector<u8>> describe(const Identifier& identifier, u32 option) {
  const SocketAddress& source = identifier.source();
  const SocketAddress& destination = identifier.destination();
  switch (option) {
    case RDMA_USER_CM_QUERY_ADDR:
      return describe_addresses(identifier, source, destination);
    case RDMA_USER_CM_QUERY_GID:
      return describe_addresses(identifier, as_native(identifier, source, identifier.path().sgid),
                                as_native(identifier, destination, identifier.path().dgid));
    case RDMA_USER_CM_QUERY_PATH:
      return describe_path(identifier);
    default:
      return fail(ENOSYS, "there is no query {}", option);
  }
}

}  // namespace uhca::daemon
