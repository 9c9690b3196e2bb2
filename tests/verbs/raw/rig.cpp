#include "tests/verbs/raw/rig.h"

namespace uhca::test {

Data Packet::bytes() const {
  Data frame;
  const auto add = [&](const auto& part) { frame.insert(frame.end(), part.begin(), part.end()); };
  const auto add_words = [&](std::initializer_list<size_t> words) {
    for (const size_t word : words) add(bytes_of(big_endian<u16>(word)));
  };
  add(to);
  add(from);
  if (tag) add_words({0x8100, *tag});
  const bool ipv4 = source.size() == 4;
  add_words({type.value_or(ipv4 ? 0x0800 : 0x86dd)});
  const size_t rest = length - frame.size();
  if (ipv4) {
    add_words({0x4500U | traffic_class, rest, 0, 0, 0x4000U | protocol, 0});
  } else {
    add_words({0x6000U | traffic_class << 4, 0, rest - 40, u32{protocol} << 8 | 64});
  }
  add(source);
  add(destination);
  add_words({source_port, destination_port});
  if (protocol == IPPROTO_TCP) {
    add_words({0, 0, 0, 0, 0x5010, 0, 0, 0});
  } else {
    add_words({length - frame.size() + 4, 0});
  }
  add(pattern(length - frame.size(), seed));
  return frame;
}

Rule& Rule::to(const Mac& mac) {
  ibv_flow_spec_eth spec{};
  std::ranges::copy(mac, spec.val.dst_mac);
  std::ranges::fill(spec.mask.dst_mac, 0xff);
  return with(IBV_FLOW_SPEC_ETH, spec);
}

Rule& Rule::udp_port(u16 port) {
  return with(IBV_FLOW_SPEC_IPV4, ibv_flow_spec_ipv4{})
      .with(IBV_FLOW_SPEC_UDP, ibv_flow_spec_tcp_udp{.val = {big_endian(port)}, .mask = {0xffff}});
}

Station::Station(ibv_qp_cap cap)
    : mr_(device_.register_memory(pages_.bytes())),
      sends_(device_.create_cq(4 * kDepth)),
      receives_(device_.create_cq(4 * kDepth)) {
  ibv_qp_init_attr_ex attr{.send_cq = sends_.get(),
                           .recv_cq = receives_.get(),
                           .cap = cap,
                           .qp_type = IBV_QPT_RAW_PACKET,
                           .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
                           .pd = device_.pd(),
                           .send_ops_flags = IBV_QP_EX_WITH_SEND};
  qp_.reset(ibv_create_qp_ex(context(), &attr));
  require(qp_ != nullptr, "creating a raw packet QP");
  start();
}

int Station::destroy_qp() {
  const int error = ibv_destroy_qp(qp());
  if (error == 0) std::ignore = qp_.release();
  return error;
}

void Station::start() const {
  ibv_qp_attr attr{.qp_state = IBV_QPS_INIT, .port_num = 1};
  must(ibv_modify_qp(qp(), &attr, IBV_QP_STATE | IBV_QP_PORT));
  must(move_to(qp(), IBV_QPS_RTR));
  must(move_to(qp(), IBV_QPS_RTS));
}

Owned<ibv_flow> Station::try_steer(const Rule& rule) const {
  std::vector<ibv_flow_attr> memory(2 + rule.specs.size() / sizeof rule.attr, rule.attr);
  memory[0].size = sizeof rule.attr + rule.specs.size();
  std::ranges::copy(rule.specs, reinterpret_cast<u8*>(&memory[1]));
  return {ibv_create_flow(qp(), memory.data()), ibv_destroy_flow};
}

Owned<ibv_flow> Station::steer(const Rule& rule) const {
  Owned<ibv_flow> flow = try_steer(rule);
  require(flow != nullptr, "creating a flow");
  return flow;
}

ibv_sge Station::put(const Data& frame, u32 slot) const {
  const u64 offset = u64{kDepth + slot} * kFrameRoom;
  std::ranges::copy(frame, pages_.data() + offset);
  return part(*mr_, offset, frame.size());
}

void Station::send(const Data& frame, unsigned flags) const {
  perform(qp(), {.local = put(frame), .flags = IBV_SEND_SIGNALED | flags});
}

void Station::listen() const {
  for (u32 index = 0; index < kDepth; ++index) post_receive(qp(), slot(index), index);
}

std::optional<Data> Station::take(ibv_wc* completion) const {
  const std::optional<ibv_wc> wc = poll(receives_.get());
  if (!wc) return std::nullopt;
  require(wc->status == IBV_WC_SUCCESS && wc->opcode == IBV_WC_RECV, "receiving a frame");
  const u8* start = pages_.data() + wc->wr_id * kFrameRoom;
  const Data frame(start, start + wc->byte_len);
  post_receive(qp(), slot(wc->wr_id), wc->wr_id);
  if (completion != nullptr) *completion = *wc;
  const bool is_ours = std::equal(kSenderMac.begin(), kSenderMac.begin() + 3, frame.begin() + 6);
  return is_ours ? std::optional(frame) : std::nullopt;
}

Data Station::next(ibv_wc* completion) const {
  std::optional<Data> frame;
  require(eventually([&] { return (frame = take(completion)).has_value(); }), "awaiting a frame");
  return frame.value_or(Data());
}

bool Station::hears_nothing() const {
  return !eventually([&] { return take(nullptr).has_value(); }, kQuiet);
}

}  // namespace uhca::test
