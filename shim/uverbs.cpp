// What libibverbs asks of the kernel behind the provider's back.
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <rdma/ib_user_verbs.h>

#include "base/private_fd.h"
#include "ipc/channel_reader.h"
#include "shim/device_file.h"

namespace uhca::shim {
namespace {

// libibverbs wants a character device, whose ioctl fails with ENOTTY.
int open_uverbs(ipc::DeviceAddress /*address*/, int flags) {
  const int kept = flags & (O_ACCMODE | O_CLOEXEC | O_NONBLOCK);
  return make_private_fd([kept] { return ::open("/dev/null", kept); }).release();
}

ssize_t read_after_fatal(int /*fd*/, void* /*buffer*/, size_t /*size*/) { return fail_with(EIO); }

// A channel of events whose daemon has gone gives EIO, as Linux's does once its device has.
constexpr DeviceFile kEvents{.read_at_end = read_after_fatal};

constinit std::atomic<ipc::ChannelReader*> g_channel_reader = nullptr;

constexpr DeviceFile kCompletions{.read_at_end = read_after_fatal};

// ibv_create_comp_channel is the one command that does not pass through the provider.
ssize_t write_uverbs(int fd, const void* buffer, size_t size) {
  struct {
    ib_uverbs_cmd_hdr header;
    ib_uverbs_create_comp_channel body;
  } command{};
  if (size == sizeof command) std::memcpy(&command, buffer, size);
  if (command.header.command != IB_USER_VERBS_CMD_CREATE_COMP_CHANNEL ||
      command.header.in_words * sizeof(u32) != size ||
      command.header.out_words * sizeof(u32) != sizeof(ib_uverbs_create_comp_channel_resp)) {
    return UHCA_NEXT(write)(fd, buffer, size);
  }
  Fd channel;
  int error = ipc::open_event_channel(placement()->socket_path.data(), channel);
  if (error == 0) error = track(channel.get(), &kCompletions);
  if (error != 0) {
    channel.reset();
    return fail_with(error == EMFILE || error == ENFILE || error == ENOMEM ? error : EIO);
  }
  reinterpret_cast<ib_uverbs_create_comp_channel_resp*>(command.body.response)->fd =
      channel.release();
  return static_cast<ssize_t>(size);
}

// A daemon that was killed cannot say so. Its end of file becomes the event.
ssize_t read_fatal_event(int fd, void* buffer, size_t size) {
  const ib_uverbs_async_event_desc fatal{.event_type = IBV_EVENT_DEVICE_FATAL};
  if (size < sizeof fatal) return fail_with(EINVAL);
  track(fd, &kEvents);
  std::memcpy(buffer, &fatal, sizeof fatal);
  return sizeof fatal;
}

constexpr DeviceFile kAsyncEvents{.read_at_end = read_fatal_event};

}  // namespace

ssize_t read_file_or_channel(int fd, void* buffer, size_t size) {
  ipc::ChannelReader* reader = may_be_open_on(fd, kCompletions) ? g_channel_reader.load() : nullptr;
  if (reader == nullptr) return read_from_kernel(fd, buffer, size);
  return reader(fd, buffer, size,
                {[](int number) { return is_open_on(number, kCompletions); }, read_from_kernel});
}

constinit const DeviceFile kUverbsFile{
    .name = "uverbs", .open = open_uverbs, .write = write_uverbs};

}  // namespace uhca::shim

UHCA_INTERPOSE void uhca_shim_watch_async_events(int fd) {
  uhca::shim::track(fd, &uhca::shim::kAsyncEvents);
}

UHCA_INTERPOSE void uhca_shim_offer_channel_reader(uhca::ipc::ChannelReader* reader) {
  uhca::shim::g_channel_reader.store(reader);
}
