// libibverbs reads a completion channel behind the provider's back. The shim passes those reads to
// the provider, which may have the event sooner than the daemon could send it.
#pragma once

#include <sys/types.h>

namespace uhca::ipc {

using Read = ssize_t(int fd, void* buffer, size_t size);
using ChannelReader = ssize_t(int fd, void* buffer, size_t size, Read* from_daemon);

}  // namespace uhca::ipc

// The shim has this.
extern "C" [[gnu::visibility("default")]] void uhca_shim_offer_channel_reader(
    uhca::ipc::ChannelReader* reader);
