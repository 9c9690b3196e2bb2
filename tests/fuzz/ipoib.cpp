// Any series of IP or ARP packets, each after its length. All that reads a frame from the wire sees
// each one, and so does the Segmenter, with the frame's first bytes for its offload.
#include "daemon/netdev/discovery.h"
#include "daemon/netdev/icmp.h"
#include "daemon/netdev/offload.h"
#include "tests/fuzz/target.h"

namespace uhca::fuzz {

void run(ConstBytes input) {
  using namespace daemon::netdev;
  using daemon::Offload;
  Coalescer coalescer([](const Offload&, std::span<const ConstBytes> parts) {
    std::vector<u8> joined;
    for (const ConstBytes part : parts) append(joined, part);
    const auto packet = IpPacket::parse(joined);
    require(packet && packet->bytes().size() == joined.size(), "a packet has its own length");
  });
  while (!input.empty()) {
    ConstBytes frame = take(input, take_byte(input));
    const auto packet = IpPacket::parse(frame);
    for (const auto layer : {ib::LinkLayer::kInfiniBand, ib::LinkLayer::kEthernet}) {
      if (const auto arp = Discovery::from_arp(frame, layer))
        require(Discovery::from_arp(arp->encode(layer), layer).has_value(),
                "we can read our own ARP");
      if (packet) static_cast<void>(Discovery::from_ipv6(*packet, layer));
    }
    if (packet) {
      for (const auto& answer :
           {echo_reply(*packet), host_unreachable(*packet, packet->destination())})
        require(!answer || IpPacket::parse(*answer)->is_intact(), "our ICMP is intact");
      coalescer.add(*packet);
    }
    const auto offload = from_bytes<Offload>(take(frame, sizeof(Offload)));
    for (Segmenter segmenter(offload, frame); segmenter.next_size() != 0;) {
      std::vector<u8> segment(segmenter.next_size());
      segmenter.write_next(segment);
    }
  }
  coalescer.flush();
}

}  // namespace uhca::fuzz
