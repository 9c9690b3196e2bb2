// A running QEMU, and the sockets that lead into it.
#pragma once

#include <sys/types.h>

#include <array>
#include <optional>

#include "base/event_loop.h"
#include "cli/vm/guest_image.h"

namespace uhca::cli {

// The first four are virtio ports 1 to 4, by which guest_init.sh knows them.
enum class GuestSocket : u8 {
  kInput,
  kOutput,
  kErrors,
  kStatus,
  kConsole,
  kProxy,
  kQtest,
  kFrames,
  kCount
};

// A virtio adapter on a host's Ethernet port.
struct VirtioPort {
  std::string mac;
  std::string settings;  // The guest's kernel gives these words to guest_init.sh as variables.
};

class Qemu {
 public:
  Qemu() = default;
  Qemu(const Qemu&) = delete;
  ~Qemu() { stop(); }

  Result<> open_sockets();
  Fd& socket(GuestSocket which) { return ours_[raw(which)]; }

  // The guest gets this in the card's slot, with its frames on their socket.
  void replace_card(VirtioPort port) { virtio_port_ = std::move(port); }

  // QEMU waits for the card until somebody serves the proxy socket.
  Result<> start(const GuestImage& image, bool network);

  // Ends QEMU unless it ends by itself within `patience`. Returns waitpid's status.
  int stop(Duration patience = {});

 private:
  std::vector<std::string> arguments(const GuestImage& image, bool network) const;

  std::array<Fd, raw(GuestSocket::kCount)> ours_;
  std::array<Fd, raw(GuestSocket::kCount)> theirs_;
  std::optional<VirtioPort> virtio_port_;
  pid_t pid_ = 0;
};

}  // namespace uhca::cli
