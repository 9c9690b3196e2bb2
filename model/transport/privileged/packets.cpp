#include "model/transport/privileged/packets.h"

namespace uhca::model {
namespace {

struct Meaning {
  PacketKind kind;
  Operation operation;
  bool first;
  bool last;
  Extra extra = Extra::kNone;
};

constexpr std::array<Meaning, 17> kMeanings{{
    {PacketKind::kSendFirst, Operation::kSend, true, false},
    {PacketKind::kSendMiddle, Operation::kSend, false, false},
    {PacketKind::kSendLast, Operation::kSend, false, true},
    {PacketKind::kSendLastImmediate, Operation::kSend, false, true, Extra::kImmediate},
    {PacketKind::kSendLastInvalidate, Operation::kSend, false, true, Extra::kInvalidate},
    {PacketKind::kSendOnly, Operation::kSend, true, true},
    {PacketKind::kSendOnlyImmediate, Operation::kSend, true, true, Extra::kImmediate},
    {PacketKind::kSendOnlyInvalidate, Operation::kSend, true, true, Extra::kInvalidate},
    {PacketKind::kWriteFirst, Operation::kWrite, true, false},
    {PacketKind::kWriteMiddle, Operation::kWrite, false, false},
    {PacketKind::kWriteLast, Operation::kWrite, false, true},
    {PacketKind::kWriteLastImmediate, Operation::kWrite, false, true, Extra::kImmediate},
    {PacketKind::kWriteOnly, Operation::kWrite, true, true},
    {PacketKind::kWriteOnlyImmediate, Operation::kWrite, true, true, Extra::kImmediate},
    {PacketKind::kReadRequest, Operation::kRead, true, true},
    {PacketKind::kCompareSwap, Operation::kCompareSwap, true, true},
    {PacketKind::kFetchAdd, Operation::kFetchAdd, true, true},
}};

PacketKind kind_of(const Request& request) {
  const Extra extra = request.last ? request.extra : Extra::kNone;
  return std::ranges::find_if(kMeanings,
                              [&](const Meaning& meaning) {
                                return meaning.operation == request.operation &&
                                       meaning.first == request.first &&
                                       meaning.last == request.last && meaning.extra == extra;
                              })
      ->kind;
}

void add_addresses(const Request& request, Packet& packet) {
  packet.sl = request.sl;
  packet.dlid = request.dlid;
  packet.slid = request.slid;
  if (request.grh) packet.grh = *request.grh;
  packet.ethernet = request.ethernet;
  packet.transport = request.transport;
  packet.pkey = request.pkey;
  packet.dest_qp = request.dest_qp;
}

void add_connection(const Qp& qp, Packet& packet) {
  packet.connection = qp.dynamic.number;
  packet.source_qp = QpNumber{qp.number};
  if (qp.config.service != Service::kDci) return;
  packet.dest_qp = qp.dynamic.target;
  packet.access_key = qp.dynamic.access_key;
  packet.head_psn = qp.send.head_psn;
}

void add_extended_headers(const Request& request, Packet& packet) {
  if (request.transport == Transport::kUd) {
    packet.qkey = request.qkey;
    packet.source_qp = request.source_qp;
  }
  if (request.transport == Transport::kXrc) packet.xrc_srq = request.xrc_srq;
  if (request.last && request.extra != Extra::kNone) packet.immediate = request.immediate;
  if (request.operation != Operation::kSend && request.first) {
    packet.address = request.address;
    packet.rkey = request.rkey;
    packet.dma_length = request.message_length;
  }
  if (is_atomic(request.operation)) {
    packet.swap_or_add = request.swap_or_add;
    packet.compare = request.compare;
  }
}

}  // namespace

[[gnu::flatten]] std::optional<Request> request_in(const Packet& packet, u8 port, u32 log_mtu) {
  const auto* meaning = std::ranges::find(kMeanings, packet.kind, &Meaning::kind);
  if (meaning == kMeanings.end() || !extended_headers(packet.transport, packet.kind).valid ||
      packet.dma_length > 1U << kLogMaxMessage) {
    return std::nullopt;
  }

  const bool read = meaning->operation == Operation::kRead;
  return Request{.transport = packet.transport,
                 .operation = meaning->operation,
                 .extra = meaning->extra,
                 .solicited = packet.solicited,
                 .first = meaning->first,
                 .last = meaning->last,
                 .ack_request = packet.ack_request,
                 .sl = packet.sl,
                 .port = port,
                 .slid = packet.slid,
                 .dlid = packet.dlid,
                 .pkey = packet.pkey,
                 .grh = packet.grh,
                 .dest_qp = packet.dest_qp,
                 .psn = packet.psn & kPsnMask,
                 .packets = read ? packets_for(packet.dma_length, log_mtu) : 1,
                 .length = read ? 0 : static_cast<u32>(packet.payload.size()),
                 .message_length = packet.dma_length,
                 .immediate = packet.immediate,
                 .qkey = packet.qkey,
                 .source_qp = packet.source_qp,
                 .xrc_srq = packet.xrc_srq,
                 .rkey = packet.rkey,
                 .address = packet.address,
                 .swap_or_add = packet.swap_or_add,
                 .compare = packet.compare,
                 .unanswered = 0,
                 .buffer = nullptr,
                 .offset = 0,
                 .ethernet = packet.ethernet};
}

Step make_packet(Worker& worker, const Qp& qp, const Request& request, Packet& packet) {
  add_addresses(request, packet);
  packet.kind = kind_of(request);
  packet.psn = request.psn;
  packet.solicited = request.last && request.solicited;
  packet.ack_request = request.ack_request;
  add_extended_headers(request, packet);
  if (request.transport == Transport::kDc) add_connection(qp, packet);
  if (qp.config.service == Service::kSmi) {
    packet.vl = kManagementVl;
    packet.pkey = 0xffff;
    if (packet.dlid == kPermissiveLid) packet.slid = kPermissiveLid;
  }
  if (!has_reply_data(request.operation)) packet.payload.resize(request.length);
  return transfer(worker, Buffer::of(packet.payload.data()), 0, *request.buffer, request.offset,
                  packet.payload.size());
}

Packet response_from(const AdapterState& adapter, const Qp& qp, PacketKind kind, u32 psn,
                     u8 syndrome) {
  Request addresses{.transport = transport_of(qp.config.service)};
  address(adapter, qp, {}, addresses);
  Packet packet;
  add_addresses(addresses, packet);
  if (addresses.transport == Transport::kDc) add_connection(qp, packet);
  packet.kind = kind;
  packet.psn = psn;
  packet.syndrome = syndrome;
  packet.msn = qp.sequence.load().msn();
  return packet;
}

}  // namespace uhca::model
