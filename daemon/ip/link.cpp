#include "daemon/ip/link.h"

namespace uhca::daemon {

std::vector<u8> encode(const HardwareAddress& address) {
  const auto* mac = std::get_if<ib::Mac>(&address);
  return mac != nullptr ? copy_of(*mac) : copy_of(std::get<ib::LinkAddress>(address).encode());
}

bool is_group(const HardwareAddress& address) {
  const auto* ipoib = std::get_if<ib::LinkAddress>(&address);
  return ipoib != nullptr ? ipoib->is_group() || ipoib->gid[0] == 0xff
                          : ib::is_group(std::get<ib::Mac>(address));
}

void Link::enter(State state) {
  if (std::exchange(state_, state) != State::kUp && state == State::kUp) complaints_.clear();
  if (!telling_.pending()) telling_ = loop_.after({}, [this] { listeners_.changed(); });
}

void Link::complain(const std::string& cause) {
  constexpr size_t kMostComplaints = 16;
  if (complaints_.size() < kMostComplaints && complaints_.insert(cause).second)
    port_.explain_ip(cause);
}

}  // namespace uhca::daemon
