#include "daemon/netdev/outbox.h"

namespace uhca::daemon::netdev {
namespace {

// A packet outlasts the search for its neighbour, so that its sender can be told of a failure.
constexpr Duration kLongestHold = Neighbours::kPatience + 1s;

}  // namespace

void Outbox::send(const Recipient& to, ib::EtherType type, ConstBytes packet,
                  const Offload& offload) {
  if (transmit(to, type, packet, offload)) return;
  held_.push_back({to, type, copy_of(packet), offload, Clock::now()});
  held_bytes_ += packet.size();
  for (; held_.size() > kMostHeldPackets || held_bytes_ > kMostHeldBytes; held_.pop_front())
    held_bytes_ -= held_.front().packet.size();
}

template <class Predicate>
void Outbox::release(Predicate is_done) {
  held_.remove_if([&](const Held& held) {
    const bool done = is_done(held);
    if (done) held_bytes_ -= held.packet.size();
    return done;
  });
}

void Outbox::retry() {
  release([this, now = Clock::now()](const Held& held) {
    return now - held.since > kLongestHold ||
           transmit(held.to, held.type, held.packet, held.offload);
  });
}

std::vector<std::vector<u8>> Outbox::take_back(const SocketAddress& neighbour) {
  std::vector<std::vector<u8>> packets;
  release([&](const Held& held) {
    if (held.to == Recipient(neighbour)) packets.push_back(held.packet);
    return held.to == Recipient(neighbour);
  });
  return packets;
}

// Returns false if the packet must wait. What the send queue has no room for is dropped.
bool Outbox::transmit(const Recipient& to, ib::EtherType type, ConstBytes packet,
                      const Offload& offload) {
  const auto* neighbour = std::get_if<SocketAddress>(&to);
  const auto address =
      neighbour != nullptr ? neighbours_.find(*neighbour) : std::get<HardwareAddress>(to);
  if (!address || !link_.aim_at(*address)) return false;
  Segmenter segmenter(offload, packet);
  if (segmenter.next_size() > link_.mtu()) {
    link_.complain(
        fmt::format("it drops packets of more than {0} bytes, which the link's MTU does not allow: "
                    "set the interface's MTU to {0}",
                    link_.mtu()));
    return true;
  }
  while (const size_t size = segmenter.next_size()) {
    const std::optional<Bytes> room = link_.add(type, size);
    if (!room) break;
    segmenter.write_next(*room);
  }
  return true;
}

}  // namespace uhca::daemon::netdev
