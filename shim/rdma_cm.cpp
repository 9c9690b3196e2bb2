// /dev/infiniband/rdma_cm. librdmacm does everything by write; the daemon runs the commands, and
// this follows their pointers and does their waiting.
#include <netinet/in.h>
#include <rdma/rdma_user_cm.h>
#include <sys/socket.h>

#include "base/private_fd.h"
#include "ipc/management_messages.h"
#include "shim/device_file.h"

namespace uhca::shim {
namespace {

constexpr size_t kMaxOptionBytes = 4096;

int open_rdma_cm(ipc::DeviceAddress address, int flags) {
  const ipc::RdmaCmRequest request{address, placement()->strict};
  return open_session(ipc::Op::kOpenRdmaCm, bytes_of(request), flags);
}

template <class T>
T field_at(ConstBytes body, size_t offset) {
  return offset + sizeof(T) <= body.size() ? from_bytes<T>(body.subspan(offset)) : T{};
}

// The channel holds a byte while it has events. Looking at it waits as the kernel's command would:
// not at all with O_NONBLOCK, and until a signal or a cancellation.
int await_event(int fd) {
  char byte = 0;
  const ssize_t result = recv(fd, &byte, 1, MSG_PEEK);
  return result > 0 ? 0 : result == 0 ? ECONNRESET : errno;
}

// Another thread may take the event first, or destroy its id and close the channel. Linux then goes
// on waiting, since the call holds the file open. The shim cannot reach a closed file, so only a
// signal or a cancellation ends that wait.
int get_event(int fd, const ipc::Outgoing& request, ipc::Incoming& reply) {
  const FileIdentity channel(fd);
  const bool blocks = (fcntl(fd, F_GETFL) & O_NONBLOCK) == 0;
  for (;;) {
    int error = await_event(fd);
    const bool woken = error == 0;
    if (woken) error = channel.is_at(fd) ? call_daemon(fd, request, reply) : EBADF;
    if (error == 0 || error == EINTR) return error;
    if (blocks && !channel.is_at(fd)) return pause(), EINTR;
    if (!woken || error != EAGAIN) return error;
  }
}

int run_command(int fd, const rdma_ucm_cmd_hdr& header, ConstBytes message) {
  const ConstBytes body = message.subspan(sizeof header);
  std::array descriptors{fd, -1};
  ipc::Outgoing request{{ipc::Op::kRdmaCmCommand}, message, {}, std::span(descriptors).first(1)};
  if (header.cmd == RDMA_USER_CM_CMD_MIGRATE_ID) {
    descriptors[1] = field_at<int>(body, offsetof(rdma_ucm_migrate_id, fd));
    request.descriptors = descriptors;
  } else if (header.cmd == RDMA_USER_CM_CMD_SET_OPTION) {
    const auto option = field_at<rdma_ucm_set_option>(body, 0);
    if (option.optlen > kMaxOptionBytes) return EINVAL;
    if (option.optval == 0 && option.optlen > 0) return EFAULT;
    request.tail = {reinterpret_cast<const u8*>(option.optval), option.optlen};
  }

  const bool waits = header.cmd == RDMA_USER_CM_CMD_GET_EVENT;
  ipc::Incoming reply;
  const int error = waits ? get_event(fd, request, reply) : call_daemon(fd, request, reply);

  // A daemon that has gone holds nothing, and has no events to be acknowledged.
  const bool releases =
      header.cmd == RDMA_USER_CM_CMD_DESTROY_ID || header.cmd == RDMA_USER_CM_CMD_LEAVE_MCAST;
  const rdma_ucm_destroy_id_resp released{};
  ConstBytes answer = reply.body();
  if (error == ECONNRESET && releases) {
    answer = bytes_of(released);
  } else if (error != 0 || answer.empty()) {
    return error;
  }

  const bool creates = header.cmd == RDMA_USER_CM_CMD_CREATE_ID;
  auto* response = field_at<u8*>(body, creates ? offsetof(rdma_ucm_create_id, response) : 0);
  if (response == nullptr) return EFAULT;
  std::memcpy(response, answer.data(), std::min<size_t>(answer.size(), header.out));
  return 0;
}

int refuse_other_credentials(int fd) {
  constexpr std::string_view kCause =
      "rdma_cm: the event channel was opened before a fork or a change of user or group, so "
      "--strict gives EACCES, as Linux does: call rdma_create_event_channel after the fork or "
      "setuid";
  ipc::Incoming reply;
  call_daemon(fd, {{ipc::Op::kExplain}, ipc::text_bytes(kCause)}, reply);
  return fail_with(EACCES);
}

ssize_t write_rdma_cm(int fd, const void* buffer, size_t size) {
  if (placement()->strict && !has_openers_credentials(fd)) return refuse_other_credentials(fd);
  const ConstBytes written(static_cast<const u8*>(buffer), size);
  const auto header = field_at<rdma_ucm_cmd_hdr>(written, 0);
  if (size < sizeof header + header.in) return fail_with(EINVAL);
  const int error = run_command(fd, header, written.first(sizeof header + header.in));
  if (error != 0) return fail_with(error == ECONNRESET ? EIO : error);
  return static_cast<ssize_t>(size);
}

ssize_t read_rdma_cm(int /*fd*/, void* /*buffer*/, size_t /*size*/) { return fail_with(EINVAL); }

}  // namespace

constinit const DeviceFile kRdmaCmFile{
    .name = "rdma_cm", .open = open_rdma_cm, .read = read_rdma_cm, .write = write_rdma_cm};

}  // namespace uhca::shim
