// A running QEMU, and the sockets that lead into it.
#pragma once

#include <sys/types.h>

#include <array>

#include "base/event_loop.h"
#include "cli/vm/guest_image.h"

namespace uhca::cli {

// The first four are virtio ports 1 to 4, by which guest_init.sh knows them.
enum class GuestSocket : u8 { kInput, kOutput, kErrors, kStatus, kConsole, kProxy, kQtest, kCount };

class Qemu {
 public:
  Qemu() = default;
  Qemu(const Qemu&) = delete;
  ~Qemu() { stop(); }

  Result<> open_sockets();
  Fd& socket(GuestSocket which) { return ours_[raw(which)]; }

  // QEMU waits for the card until somebody serves the proxy socket.
  Result<> start(const GuestImage& image, bool network);

  // Ends QEMU unless it ends by itself within `patience`. Returns waitpid's status.
  int stop(Duration patience = {});

 private:
  std::vector<std::string> arguments(const GuestImage& image, bool network) const;

  std::array<Fd, raw(GuestSocket::kCount)> ours_;
  std::array<Fd, raw(GuestSocket::kCount)> theirs_;
  pid_t pid_ = 0;
};

}  // namespace uhca::cli
