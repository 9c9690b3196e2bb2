// libibverbs reads a completion channel behind the provider's back. The shim passes those reads to
// the provider, which may have the event sooner than the daemon could send it.
#pragma once

#include <sys/types.h>

namespace uhca::ipc {

// The descriptor has been a channel's, and may be any file's by now.
struct ChannelCalls {
  bool (*is_channel)(int fd);  // This takes a system call.
  ssize_t (*read)(int fd, void* buffer, size_t size);
};
using ChannelReader = ssize_t(int fd, void* buffer, size_t size, ChannelCalls calls);

}  // namespace uhca::ipc

// The shim has this.
extern "C" [[gnu::visibility("default")]] void uhca_shim_offer_channel_reader(
    uhca::ipc::ChannelReader* reader);
