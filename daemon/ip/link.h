// A Link carries an interface's frames: IPoIB's, or Ethernet's.
#pragma once

#include <set>
#include <variant>

#include "daemon/ip/socket_address.h"
#include "daemon/ip/subnet_port.h"

namespace uhca::daemon {

using HardwareAddress = std::variant<ib::LinkAddress, ib::Mac>;

std::vector<u8> encode(const HardwareAddress& address);
bool is_group(const HardwareAddress& address);

struct Frame {
  ib::EtherType type{};
  ConstBytes payload;
  std::variant<Lid, ib::Mac> sender;
};

class Link {
 public:
  enum class State : u8 {
    kDown,  // The port is not active, or the SA has refused. We try again.
    kJoining,
    kUp,
  };

  struct Listeners {
    // The frames last until the callback returns. Our own multicast is left out.
    std::function<void(std::span<const Frame> frames)> arrival;
    std::function<void()> changed;  // The state is another, or a route has been found.
  };

  Link(const Link&) = delete;
  virtual ~Link() = default;

  State state() const { return state_; }
  const std::string& why_down() const { return why_down_; }

  virtual HardwareAddress address() const = 0;
  virtual HardwareAddress broadcast() const = 0;
  virtual HardwareAddress group(const SocketAddress& address) const = 0;
  virtual u32 mtu() const = 0;  // It counts a frame's payload, and holds while the link is up.

  // Says where the next frames go. It gives false if they must wait, for the link or for the SA.
  virtual bool aim_at(const HardwareAddress& to) = 0;
  // These three are FrameQueue's, but for a frame's payload.
  virtual bool has_room() = 0;
  virtual std::optional<Bytes> add(ib::EtherType type, size_t payload_bytes) = 0;
  virtual void flush() = 0;

  // A neighbour has stated its address in this frame.
  virtual void heard_from(const HardwareAddress& /*neighbour*/, const Frame& /*frame*/) {}
  // Receives from these IP groups, now and later. A link may receive from others too.
  virtual void listen_to(const std::vector<SocketAddress>& /*groups*/) {}

  // Records the cause for --explain, but each only once and only a few until the link next comes
  // up.
  void complain(const std::string& cause);

 protected:
  Link(EventLoop& loop, SubnetPort& port, Listeners listeners)
      : loop_(loop), port_(port), listeners_(std::move(listeners)) {}
  // The listener is told later, so that it may do anything to the link.
  void enter(State state);

  EventLoop& loop_;
  SubnetPort& port_;
  Listeners listeners_;
  std::string why_down_;

 private:
  State state_ = State::kJoining;
  std::set<std::string> complaints_;
  EventLoop::Handle telling_;
};

}  // namespace uhca::daemon
