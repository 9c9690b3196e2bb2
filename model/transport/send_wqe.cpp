#include "model/transport/send_wqe.h"

#include "model/transport/roce.h"
#include "model/transport/route.h"

namespace uhca::model {
namespace {

constexpr bool supports(Transport transport, Verb verb) {
  if (reliable(transport)) return true;
  if (verb.extra == Extra::kInvalidate || has_reply_data(verb.operation)) return false;
  return transport == Transport::kUc || verb.operation == Operation::kSend;
}

void decode_headers(Wqe wqe, WqeLayout layout, Request& request) {
  request.immediate = wqe.immediate();
  request.solicited = wqe.solicited();
  if (request.transport == Transport::kXrc)
    request.xrc_srq = SrqNumber{load_be<u32>(wqe.bytes + WqeLayout::kDestination) & 0xffffff};
  if (request.operation == Operation::kSend) return;
  const auto& remote = wqe.at<mlx5_wqe_raddr_seg>(layout.remote);
  request.address = big_endian(u64{remote.raddr});
  request.rkey = big_endian(remote.rkey);
  if (!is_atomic(request.operation)) return;
  const auto& operands = wqe.at<mlx5_wqe_atomic_seg>(layout.operands);
  request.swap_or_add = big_endian(u64{operands.swap_add});
  request.compare = big_endian(u64{operands.compare});
}

// Returns false if the data segments are malformed.
bool decode_data(SendWqe& wqe, u32 offset, u64& length) {
  const u32 size = wqe.size();
  if (size < offset) return false;
  if (size > offset && wqe.is_inline(offset)) {
    length = wqe.first_length(offset);
    wqe.data = Buffer::of(wqe.inline_bytes(offset, length));
    if (wqe.data.bytes == nullptr || has_reply_data(wqe.request.operation)) return false;
    offset += align_up(sizeof(mlx5_wqe_inl_data_seg) + length, sizeof(mlx5_wqe_data_seg));
    if (offset >= size) return true;
    wqe.data.header = length;
  }
  wqe.data.segments = &wqe.at<mlx5_wqe_data_seg>(offset);
  wqe.data.count = (size - offset) / sizeof(mlx5_wqe_data_seg);
  for (u32 i = 0; i < wqe.data.count; ++i) length += segment_size(wqe.data.segments[i]);
  return true;
}

void follow_roce(const PortState& port, const AddressVector& path, Request& request) {
  const RoceAddress& own = own_address(port, path);
  request.sl = 0;
  request.dlid = request.slid = Lid{};
  request.pkey = port.pkeys[0];
  request.grh = {own.gid, path.destination, path.flow_label, path.traffic_class, path.hop_limit};
  request.ethernet = {path.mac, own.mac,
                      own.is_tagged ? std::optional(vlan_tag(own.vlan, path.sl)) : std::nullopt,
                      own.version, path.source_port};
}

RouteKey follow(const AdapterState& adapter, const Qp& qp, const AddressVector& path,
                Request& request) {
  const PortState& port = adapter.ports[qp.attributes.port];
  if (path.is_roce) {
    follow_roce(port, path, request);
    return route_key(qp.attributes, path);
  }
  request.sl = path.sl;
  request.dlid = path.dlid;
  request.slid = Lid{static_cast<u16>(raw(port.lid) | (path.path_bits & ((1U << port.lmc) - 1)))};
  request.pkey = port.pkeys[qp.attributes.pkey_index];
  if (path.global) {
    request.grh = {port.gids[path.gid_index % port.gids.size()], path.destination, path.flow_label,
                   path.traffic_class, path.hop_limit};
  }
  return route_key(qp.attributes, path);
}

}  // namespace

AddressVector decode_address_vector(const mlx5_wqe_av& av, bool is_roce) {
  const u32 global = big_endian(av.grh_gid_fl);
  AddressVector path{.dlid = Lid{big_endian(av.rlid)},
                     .sl = static_cast<u8>(av.stat_rate_sl & 0xf),
                     .path_bits = static_cast<u8>(av.fl_mlid & 0x7f),
                     .global = (global >> 30 & 1) != 0,
                     .gid_index = static_cast<u8>(global >> 20),
                     .traffic_class = av.tclass,
                     .hop_limit = av.hop_limit,
                     .flow_label = global & 0xfffff};
  std::ranges::copy(av.rgid, path.destination.begin());
  if (!is_roce) return path;
  path.is_roce = true;
  path.sl >>= 1;
  path.source_port = raw(path.dlid);
  std::ranges::copy(av.rmac, path.mac.begin());
  return path;
}

Step read_send_wqe(Worker& worker, const AdapterState& adapter, const Qp& qp, u16 counter,
                   SendWqe& wqe) {
  STEP(fetch_wqe(worker, adapter, qp, counter, wqe));
  const auto malformed = [&] { return worker.refuse({.cause = Cause::kMalformedWqe}); };
  if (!wqe.is_at(qp.number, counter) || wqe.size() == 0) [[unlikely]]
    return malformed();
  if (wqe.opcode() == MLX5_OPCODE_NOP || wqe.opcode() == MLX5_OPCODE_UMR) return Step::kDone;

  Request& request = wqe.request;
  request.transport = transport_of(qp.config.service);
  const std::optional<Verb> verb = verb_of(wqe.opcode());
  if (!verb || !supports(request.transport, *verb)) [[unlikely]]
    return malformed();
  request.operation = verb->operation;
  request.extra = verb->extra;
  const WqeLayout layout(request.transport, request.operation, wqe.is_compact());
  u64 length = 0;
  if (!decode_data(wqe, layout.data, length)) [[unlikely]]
    return malformed();
  decode_headers(wqe, layout, request);

  const bool datagram = request.transport == Transport::kUd;
  const u32 log_mtu =
      log_mtu_bytes(datagram ? adapter.ports[qp.attributes.port].mtu : qp.attributes.mtu);
  const u64 longest = u64{1} << (datagram ? log_mtu : kLogMaxMessage);
  if (length > longest || (is_atomic(request.operation) && length != sizeof(u64))) [[unlikely]] {
    return worker.refuse({.cause = Cause::kTooLong, .address = longest, .length = length});
  }
  wqe.length = request.message_length = length;
  wqe.packets = packets_for(length, log_mtu);
  wqe.data.accessor = {&adapter, &qp, qp.config.pd,
                       has_reply_data(request.operation) ? Right::kLocalWrite : Right::kLocalRead};
  return Step::kDone;
}

RouteKey address(const AdapterState& adapter, const Qp& qp, Wqe wqe, Request& request) {
  const QpAttributes& attributes = qp.attributes;
  if (request.transport != Transport::kUd) {
    request.dest_qp = attributes.remote_qp;
    return follow(adapter, qp, attributes.path, request);
  }
  mlx5_wqe_av widened;  // Only a compact vector is worth a copy.
  const mlx5_wqe_av& destination =
      wqe.is_compact() ? widened = wqe.destination() : wqe.at<mlx5_wqe_av>(WqeLayout::kDestination);
  request.dest_qp = QpNumber{big_endian(destination.dqp_dct) & 0xffffff};
  // A Q_Key with its high bit set stands for the QP's own.
  const u32 qkey = big_endian(destination.key.qkey.qkey);
  request.qkey = qkey >> 31 != 0 ? attributes.qkey : qkey;
  const Service service = qp.config.service;
  const bool as_qp1 = service == Service::kGsi || attributes.sends_as_qp1;
  request.source_qp = QpNumber{as_qp1 ? 1 : service == Service::kUd ? qp.number : 0};
  const bool is_roce = adapter.ports[attributes.port].is_ethernet;
  return follow(adapter, qp, decode_address_vector(destination, is_roce), request);
}

void cut_segment(const Qp& qp, SendWqe& wqe, u32 first_psn, u32 done, u32 most) {
  Request& request = wqe.request;
  const u32 log_mtu = log_mtu_bytes(qp.attributes.mtu);
  request.buffer = &wqe.data;
  request.psn = psn_add(first_psn, done);
  request.packets = std::min(most, wqe.packets - done);
  request.offset = done << log_mtu;
  request.first = done == 0;
  request.last = done + request.packets == wqe.packets;
  request.length = request.last ? wqe.length - request.offset : request.packets << log_mtu;
  request.unanswered = 0;
  if (request.operation != Operation::kRead) return;
  request.first = true;
  request.address += request.offset;
  request.message_length -= request.offset;
}

}  // namespace uhca::model
