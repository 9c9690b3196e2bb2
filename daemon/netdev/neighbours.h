// Neighbours is an interface's table of who has which IP address. It decides when to ask, and its
// owner does the asking.
#pragma once

#include <deque>
#include <map>

#include "base/event_loop.h"
#include "daemon/ip/link.h"

namespace uhca::daemon::netdev {

class Neighbours {
 public:
  // As under Linux, an answer is trusted for half a minute, and awaited for three seconds.
  static constexpr Duration kTrusted = 30s;
  static constexpr Duration kPatience = 3s;
  static constexpr size_t kMostEntries = 65'536;

  struct Listeners {
    std::function<void(const SocketAddress&)> ask;
    // The address has been found, or the search for it has been given up.
    std::function<void(const SocketAddress&, std::optional<HardwareAddress>)> settled;
  };

  Neighbours(EventLoop& loop, Listeners listeners)
      : loop_(loop), listeners_(std::move(listeners)) {}

  // Begins a search if the address is unknown. An old answer is still given while it is checked.
  std::optional<HardwareAddress> find(const SocketAddress& address);
  // A host that is not in the table enters it only if its message `concerns_us`.
  void learn(const SocketAddress& address, const HardwareAddress& link, bool concerns_us);
  // Has every answer checked at its next use, and begins every search again.
  void distrust();

 private:
  struct Entry {
    std::optional<HardwareAddress> link;
    Clock::time_point trusted_until;
    std::optional<Duration> waited;   // A search has waited this long for answers so far.
    EventLoop::Handle next_question;  // It is not pending while the entry is among those due.
  };

  Entry* add(const SocketAddress& address);
  void search(const SocketAddress& address, Entry& entry);
  void make_due(const SocketAddress& address);
  void ask_some();

  EventLoop& loop_;
  Listeners listeners_;
  std::map<SocketAddress, Entry> entries_;
  std::deque<SocketAddress> due_;
  EventLoop::Handle asking_;
};

}  // namespace uhca::daemon::netdev
