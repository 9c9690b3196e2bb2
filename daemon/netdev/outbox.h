// The Outbox puts packets on a Link, and holds those whose neighbour or route is still being found.
#pragma once

#include <list>
#include <variant>

#include "daemon/netdev/neighbours.h"
#include "daemon/netdev/offload.h"

namespace uhca::daemon::netdev {

class Outbox {
 public:
  // Past either limit the oldest packet is dropped.
  static constexpr size_t kMostHeldPackets = 1024;
  static constexpr size_t kMostHeldBytes = 1 << 20;

  using Recipient = std::variant<SocketAddress, HardwareAddress>;

  Outbox(Link& link, Neighbours& neighbours) : link_(link), neighbours_(neighbours) {}

  // The frames leave at the queue's next flush().
  void send(const Recipient& to, ib::EtherType type, ConstBytes packet,
            const Offload& offload = {});
  // Sends what can go by now, and drops what has waited too long.
  void retry();
  // Drops and returns the packets for a neighbour that has not been found.
  std::vector<std::vector<u8>> take_back(const SocketAddress& neighbour);

 private:
  struct Held {
    Recipient to;
    ib::EtherType type{};
    std::vector<u8> packet;
    Offload offload;
    Clock::time_point since;
  };

  bool transmit(const Recipient& to, ib::EtherType type, ConstBytes packet, const Offload& offload);
  template <class Predicate>
  void release(Predicate is_done);

  Link& link_;
  Neighbours& neighbours_;
  std::list<Held> held_;
  size_t held_bytes_ = 0;
};

}  // namespace uhca::daemon::netdev
