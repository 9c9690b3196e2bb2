// Frames, flows and raw packet QPs for tests, through nothing but libibverbs.
#pragma once

#include <netinet/in.h>

#include "base/byte_order.h"
#include "tests/support/fixture.h"

namespace uhca::test {

using Mac = std::array<u8, 6>;

// A card loops a multicast frame back to the other contexts of its own function.
inline constexpr Mac kGroupMac{0x03, 0x11, 0x22, 0x33, 0x44, 0x55};
inline constexpr Mac kSenderMac{0x02, 0xaa, 0xbb, 0xcc, 0xdd, 0xee};
inline constexpr u32 kFrameRoom = 2048;

// An IP packet in an Ethernet frame, with no checksums. A short IP address is an IPv4 one.
struct Packet {
  Mac to = kGroupMac;
  Mac from = kSenderMac;
  std::optional<u16> tag;
  std::optional<u16> type;  // This takes the place of IP's own.
  Data source{198, 18, 0, 1};
  Data destination{198, 18, 0, 2};
  u8 traffic_class = 0;
  u8 protocol = IPPROTO_UDP;
  u16 source_port = 1000;
  u16 destination_port = 2000;
  u32 length = 100;
  u64 seed = 1;

  Data bytes() const;
};

// The argument of ibv_create_flow.
struct Rule {
  template <class Spec>
  Rule& with(ibv_flow_spec_type type, Spec spec) {
    spec.type = type;
    spec.size = sizeof spec;
    specs.insert(specs.end(), bytes_of(spec).begin(), bytes_of(spec).end());
    ++attr.num_of_specs;
    return *this;
  }
  Rule& to(const Mac& mac);
  Rule& udp_port(u16 port);
  Rule& drop() { return with(IBV_FLOW_SPEC_ACTION_DROP, ibv_flow_spec_action_drop{}); }

  ibv_flow_attr attr{.port = 1};
  Data specs;
};

// A raw packet QP in RTS, in a context of its own.
class Station {
 public:
  static constexpr u32 kDepth = 16;

  explicit Station(ibv_qp_cap cap = {kDepth, kDepth, 4, 2, 256});

  ibv_context* context() const { return device_.context(); }
  ibv_qp* qp() const { return qp_.get(); }
  int destroy_qp();
  void start() const;  // This takes the QP from RESET to RTS.

  // Returns null, and leaves errno, if the rule is refused.
  Owned<ibv_flow> try_steer(const Rule& rule) const;
  Owned<ibv_flow> steer(const Rule& rule) const;

  ibv_sge put(const Data& frame, u32 slot = 0) const;  // This copies it to registered memory.
  void send(const Data& frame, unsigned flags = 0) const;
  void send(const Packet& packet) const { send(packet.bytes()); }

  ibv_sge slot(u32 index) const { return part(*mr_, u64{index} * kFrameRoom, kFrameRoom); }
  // Keeps the receive queue full from now on, for next() to take from.
  void listen() const;
  // Returns the next frame that a test has sent, which leaves out those of the hosts' own IP.
  Data next(ibv_wc* completion = nullptr) const;
  bool hears_nothing() const;

 private:
  std::optional<Data> take(ibv_wc* completion) const;

  Device device_;
  Pages pages_{size_t{2} * kDepth * kFrameRoom};
  Owned<ibv_mr> mr_;
  Owned<ibv_cq> sends_;
  Owned<ibv_cq> receives_;
  Owned<ibv_qp> qp_{nullptr, ibv_destroy_qp};
};

}  // namespace uhca::test
