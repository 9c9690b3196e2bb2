// /dev/infiniband/umadN and issmN. The daemon keeps their state: see daemon/umad/.
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <rdma/ib_user_mad.h>
#include <sys/socket.h>

#include <new>

#include "base/private_fd.h"
#include "ipc/management_messages.h"
#include "shim/device_file.h"
#include "shim/spare_descriptors.h"

namespace uhca::shim {
namespace {

constexpr size_t kMadBytes = 256;
constexpr size_t kShortestMad = 36;  // to the end of the RMPP header
constexpr size_t kShortestHeader = sizeof(ib_user_mad_hdr_old);

// What a process's readers share. It has no destructor: a thread may read while another exits.
struct Readers {
  // A long record is looked at before it is taken, and no other thread may take it in between.
  pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
  unsigned long_records_waiting = 0;  // too high after an early close, which costs only time
  ipc::Incoming* record = nullptr;
  alignas(ipc::Incoming) std::array<u8, sizeof(ipc::Incoming)> storage{};
};
constinit Readers readers;

constexpr int kLongRecordPatienceMs = 5000;

[[gnu::constructor]] void keep_umad_readable_after_fork() {
  pthread_atfork(nullptr, nullptr,
                 [] { readers = {.long_records_waiting = readers.long_records_waiting}; });
}

int open_umad(ipc::DeviceAddress address, int flags) {
  return open_session(ipc::Op::kOpenUmad, bytes_of(address), flags);
}

// A very long record comes in a memory file, which takes a descriptor while it is read.
int peek_record(int fd, ipc::Incoming& record) {
  return with_spare_descriptors(std::array{fd}, [&] {
    const StandardNumbersHeld held;
    return record.receive(fd, MSG_DONTWAIT | MSG_PEEK);
  });
}

// A record that does not fit stays. If its start fits, that is copied, and tells its length. The
// daemon announces the long ones, so that all others need no look. Such a notice gives zero.
ssize_t take_record(int fd, void* buffer, size_t size) {
  constexpr size_t kLongestShort = sizeof(ib_user_mad_hdr) + kMadBytes;
  if (readers.record == nullptr) readers.record = new (readers.storage.data()) ipc::Incoming;
  ipc::Incoming& record = *readers.record;
  const bool may_not_fit = readers.long_records_waiting != 0 || size < kLongestShort;
  const int error = may_not_fit ? peek_record(fd, record) : record.receive(fd, MSG_DONTWAIT);
  if (error != 0) return -error;
  const ConstBytes bytes = record.body();
  const bool is_long = bytes.size() > kLongestShort;
  std::memcpy(buffer, bytes.data(), std::min(size, bytes.size()));
  if (size < bytes.size())
    return is_long && size >= kShortestHeader + kMadBytes ? -ENOSPC : -EINVAL;
  if (may_not_fit) recv(fd, nullptr, 0, MSG_DONTWAIT);
  if (record.header().op == ipc::Op::kUmadLongRecordNext) ++readers.long_records_waiting;
  if (is_long && readers.long_records_waiting != 0) --readers.long_records_waiting;
  return static_cast<ssize_t>(bytes.size());
}

ssize_t read_umad(int fd, void* buffer, size_t size) {
  if (size < kShortestHeader) return fail_with(EINVAL);
  for (;;) {
    // OpenSM stops its receiver with pthread_cancel, which must not strike while the lock is held.
    int cancel_state = 0;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    pthread_mutex_lock(&readers.mutex);
    const ssize_t result = take_record(fd, buffer, size);
    pthread_mutex_unlock(&readers.mutex);
    pthread_setcancelstate(cancel_state, nullptr);
    if (result > 0) return result;
    if (result == 0) {
      // The program may have seen the file readable, so it must not find it empty.
      pollfd ready{.fd = fd, .events = POLLIN};
      while (poll(&ready, 1, kLongRecordPatienceMs) < 0 && errno == EINTR) {
      }
      continue;
    }
    if (result != -EAGAIN) return fail_with(result == -ECONNRESET ? EIO : -result);

    // This waits as the read itself should: O_NONBLOCK, signals and cancellation all apply.
    char first = 0;
    if (recv(fd, &first, 1, MSG_PEEK) < 0 && errno != ECONNRESET) return -1;
  }
}

ssize_t write_umad(int fd, const void* buffer, size_t size) {
  ib_user_mad_hdr_old header{};
  if (size < sizeof header + kShortestMad || size > ipc::kMaxBodyBytes) return fail_with(EINVAL);
  std::memcpy(&header, buffer, sizeof header);
  if (header.id >= ipc::kUmadAgents) return fail_with(EINVAL);
  const ipc::Outgoing message{{ipc::Op::kUmadWrite, ipc::kNoReply},
                              {static_cast<const u8*>(buffer), size}};
  const int error = ipc::send_within(fd, message, ipc::kReplyTimeoutMs);
  if (error != 0) return fail_with(error == ECONNRESET ? EIO : error);
  return static_cast<ssize_t>(size);
}

int control_umad(int fd, unsigned long request, void* argument) {
  const auto code = static_cast<u32>(request);
  const bool registers = code == IB_USER_MAD_REGISTER_AGENT || code == IB_USER_MAD_REGISTER_AGENT2;
  if (!registers && code != IB_USER_MAD_UNREGISTER_AGENT && code != IB_USER_MAD_ENABLE_PKEY) {
    return fail_with(ENOTTY);
  }
  if (_IOC_SIZE(code) != 0 && argument == nullptr) return fail_with(EFAULT);
  if (code == IB_USER_MAD_REGISTER_AGENT2) {
    // The refusal of an unknown flag tells the caller which are known.
    u32& flags = static_cast<ib_user_mad_reg_req2*>(argument)->flags;
    if ((flags & ~u32{IB_USER_MAD_REG_FLAGS_CAP}) != 0) {
      flags = IB_USER_MAD_REG_FLAGS_CAP;
      return fail_with(EINVAL);
    }
  }
  ipc::Incoming reply;
  const ConstBytes body{static_cast<const u8*>(argument), _IOC_SIZE(code)};
  const int error = call_daemon(fd, {{ipc::Op::kUmadControl}, bytes_of(code), body}, reply);
  // A daemon that has gone holds no agent.
  if (error == ECONNRESET && code == IB_USER_MAD_UNREGISTER_AGENT) return 0;
  if (error != 0) return fail_with(error == ECONNRESET ? EIO : error);
  // Both forms of registration begin with the agent's id.
  if (!registers) return 0;
  if (reply.body().size() < sizeof(u32)) return fail_with(EIO);
  *static_cast<u32*>(argument) = from_bytes<u32>(reply.body());
  return 0;
}

int open_issm(ipc::DeviceAddress address, int flags) {
  const ipc::IssmRequest request{address, (flags & O_NONBLOCK) == 0};
  return open_session(ipc::Op::kOpenIssm, bytes_of(request), flags,
                      request.wait != 0 ? ipc::kForever : ipc::kReplyTimeoutMs);
}

}  // namespace

constinit const DeviceFile kUmadFile{.name = "umad",
                                     .open = open_umad,
                                     .read = read_umad,
                                     .write = write_umad,
                                     .ioctl = control_umad};

constinit const DeviceFile kIssmFile{
    .name = "issm",
    .open = open_issm,
    .read = [](int, void*, size_t) -> ssize_t { return fail_with(EINVAL); },
    .write = [](int, const void*, size_t) -> ssize_t { return fail_with(EINVAL); }};

}  // namespace uhca::shim
