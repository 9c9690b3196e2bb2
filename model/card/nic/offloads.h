// What a card does to a frame on its way out, and finds out about one on its way in.
#pragma once

#include "hw/layout/raw_queues.h"
#include "model/card/nic/parsed_frame.h"

namespace uhca::model {

// These two leave a frame alone if it lacks the header. The second is for TCP and UDP.
void fill_ip_checksum(Frame& frame);
void fill_transport_checksum(Frame& frame);

// Cuts a large send into frames that repeat its first `header_bytes`, and have `mss` bytes more at
// most. Gives none unless those bytes are the headers of TCP or UDP.
std::vector<Frame> cut_large_send(ConstBytes send, size_t header_bytes, size_t mss);

void insert_vlan_tag(Frame& frame, u16 type, u16 tag);

// How a TIR spreads frames over its RQs.
struct HashRule {
  hw::HashFunction function = hw::HashFunction::kNone;
  bool symmetric = false;  // Both directions of a flow have the same hash.
  bool for_ipv6 = false;   // The rule takes its fields only from frames of these protocols.
  bool for_udp = false;
  u32 fields = 0;
  std::array<u8, hw::Tirc::RxHashToeplitzKey::kWidth / 8> key{};
};

struct FlowHash {
  u32 value = 0;
  u8 type = 0;  // A CQE says with this which headers went into the hash.
};

FlowHash hash_of(const ParsedFrame& frame, const HashRule& rule);

// The first half of a received frame's CQE.
struct FrameReport {
  static constexpr size_t kBytes = 32;
  using Hash = Field<0x60, 32>;
  using HashType = Field<0x80, 8>;
  using Checksum = Field<0xa0, 16>;  // This sums all that follows the frame's first 14 bytes.
  using TransportIsIntact = Field<0xe5, 1>;
  using IpIsIntact = Field<0xe6, 1>;
  using LinkIsIntact = Field<0xe7, 1>;
  using IsFragment = Field<0xe8, 1>;
  using TransportType = Field<0xe9, 3>;
  using IpType = Field<0xec, 2>;
  using TagWasStripped = Field<0xef, 1>;
  using Tag = Field<0xf0, 16>;
};

// Takes the frame's customer VLAN tag off if `strip` is set, and describes what remains.
std::array<u8, FrameReport::kBytes> prepare_for_host(Frame& frame, bool strip, FlowHash hash);

}  // namespace uhca::model
