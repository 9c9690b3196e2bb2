// An Ethernet port that the daemon polls. model/network/dpdk/ has the real one.
#pragma once

#include <array>
#include <functional>

#include "base/types.h"

namespace uhca::model {

using MacAddress = std::array<u8, 6>;

class Ethernet {
 public:
  virtual ~Ethernet() = default;

  virtual MacAddress address() const = 0;
  virtual size_t mtu() const = 0;  // It leaves out the Ethernet header.
  virtual bool has_link() const { return true; }
  virtual size_t frames_waiting() const { return 0; }  // They have found no room in the ring.

  // Adds a frame, `head` followed by `rest`, to the next burst. One that finds no room is lost.
  virtual void send(ConstBytes head, ConstBytes rest) = 0;
  // Sends the burst, and passes on the frames that have arrived. Returns false if it was idle.
  virtual bool poll(const std::function<void(ConstBytes frame)>& receive) = 0;
};

}  // namespace uhca::model
