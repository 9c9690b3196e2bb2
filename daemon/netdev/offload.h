// A system call for each frame would be most of TCP's cost. So the kernel hands over up to 64 KiB
// of a stream at once, which a Segmenter cuts into frames, and a Coalescer joins them up at the far
// end.
#pragma once

#include "daemon/netdev/ip_packet.h"
#include "daemon/netns/tun.h"

namespace uhca::daemon::netdev {

// Does the work that the kernel has left undone on a packet, and yields finished ones.
class Segmenter {
 public:
  Segmenter(const Offload& offload, ConstBytes packet);

  // It is zero once all have been written, and at once if the offload does not fit the packet.
  size_t next_size() const;
  // `room` has next_size() bytes.
  void write_next(Bytes room);

 private:
  bool is_segmented() const { return offload_.segmentation != Offload::kWhole; }
  void finish_segment(Bytes segment) const;

  Offload offload_;
  ConstBytes headers_;  // Each segment begins with these.
  ConstBytes rest_;
  size_t transport_bytes_ = 0;  // The whole packet has this many from its TCP header on.
  u32 written_ = 0;
};

// Joins the consecutive segments of a TCP stream, and passes all else on as it is and in order.
class Coalescer {
 public:
  using Deliver = std::function<void(const Offload&, std::span<const ConstBytes> parts)>;

  explicit Coalescer(Deliver deliver) : deliver_(std::move(deliver)) {}

  // The packet's bytes must last until flush().
  void add(const IpPacket& packet);
  void flush();

 private:
  bool continues(const IpPacket& packet) const;

  Deliver deliver_;
  std::optional<IpPacket> first_;
  std::vector<ConstBytes> parts_;  // The first is kept for the headers, and the others are data.
  size_t data_bytes_ = 0;
  bool pushed_ = false;
};

}  // namespace uhca::daemon::netdev
