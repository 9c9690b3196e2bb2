// These would inline or rename the functions defined here.
#undef _FORTIFY_SOURCE
#undef _FILE_OFFSET_BITS

#include "shim/device_file.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "shim/changing_files.h"
#include "shim/credentials.h"
#include "shim/spare_descriptors.h"

extern "C" ssize_t __read_chk(int fd, void* buffer, size_t size, size_t room);

namespace uhca::shim {
namespace {

constexpr std::array kDeviceFiles{&kUverbsFile, &kUmadFile, &kIssmFile, &kRdmaCmFile};

// A descriptor can be closed in ways that no shim sees, and by a vfork child that shares this
// table. So closing is not watched. Instead an entry counts only while its descriptor has the same
// inode.
struct Tracked {
  std::atomic<const DeviceFile*> file;
  std::atomic<u64> identity;
  std::atomic<u64> credentials;  // The opener had this credentials_version().
};

constexpr size_t kTrackedPerBlock = 1024;
constinit std::array<std::atomic<Tracked*>, 1024> tracked_blocks{};

Tracked* entry_for(int fd) {
  const size_t block = static_cast<unsigned>(fd) / kTrackedPerBlock;
  if (block >= tracked_blocks.size()) return nullptr;
  Tracked* entries = tracked_blocks[block].load(std::memory_order_acquire);
  return entries != nullptr ? &entries[fd % kTrackedPerBlock] : nullptr;
}

u64 identity_of(int fd) {
  const KeptErrno kept;
  struct stat status{};
  syscall(SYS_fstat, fd, &status);  // libc's would have the kernel look at an empty path
  return status.st_ino ^ status.st_dev << 40;
}

// The device file at `fd` if it has this operation. For any other this makes no system call.
template <class Operation>
const DeviceFile* file_with(Operation DeviceFile::* operation, int fd) {
  const Tracked* entry = entry_for(fd);
  const DeviceFile* file = entry != nullptr ? entry->file.load(std::memory_order_acquire) : nullptr;
  return file != nullptr && file->*operation != nullptr && is_open_on(fd, *file) ? file : nullptr;
}

ssize_t read_any_file(int fd, void* buffer, size_t size) {
  if (const auto* file = file_with(&DeviceFile::read, fd)) return file->read(fd, buffer, size);
  renew_if_changing(fd, kOwnOffset);
  return read_file_or_channel(fd, buffer, size);
}

// librdmacm refuses a file that is not a character device.
template <class Status>
int as_device(int fd, Status* status, int result) {
  const DeviceFile* file = result == 0 && S_ISSOCK(status->st_mode) ? device_file_at(fd) : nullptr;
  if (file != nullptr && file->name != nullptr) status->st_mode = S_IFCHR | 0666;
  return result;
}

// These apply to any descriptor, whatever it is open on.
bool is_generic_ioctl(unsigned long request) {
  return request == FIONBIO || request == FIOASYNC || request == FIOCLEX || request == FIONCLEX;
}

[[gnu::constructor]] void resolve_before_any_signal_handler_needs_them() {
  UHCA_NEXT(read);
  UHCA_NEXT(write);
  UHCA_NEXT(ioctl);
  UHCA_NEXT(fstat);
}

}  // namespace

ssize_t read_from_kernel(int fd, void* buffer, size_t size) {
  const ssize_t result = UHCA_NEXT(read)(fd, buffer, size);
  const bool ended = result == 0 ? size != 0 : result < 0 && errno == ECONNRESET;
  const auto* file = ended ? file_with(&DeviceFile::read_at_end, fd) : nullptr;
  if (file == nullptr) return result;
  // The kernel can report the end ahead of the last record, but not twice.
  const ssize_t last = UHCA_NEXT(read)(fd, buffer, size);
  return last > 0 ? last : file->read_at_end(fd, buffer, size);
}

const DeviceFile* device_file_at(int fd) {
  const Tracked* entry = entry_for(fd);
  const DeviceFile* file = entry != nullptr ? entry->file.load(std::memory_order_acquire) : nullptr;
  if (file == nullptr) return nullptr;
  const bool same = file->is_at != nullptr ? file->is_at(fd) : entry->identity == identity_of(fd);
  return same ? file : nullptr;
}

// With no system call for a file of another kind.
bool is_open_on(int fd, const DeviceFile& file) {
  return may_be_open_on(fd, file) && device_file_at(fd) == &file;
}

bool may_be_open_on(int fd, const DeviceFile& file) {
  const Tracked* entry = entry_for(fd);
  return entry != nullptr && entry->file.load(std::memory_order_acquire) == &file;
}

void untrack(int fd) {
  if (Tracked* entry = entry_for(fd); entry != nullptr && !may_share_memory())
    entry->file = nullptr;
}

int track(int fd, const DeviceFile* file) {
  const size_t block = static_cast<unsigned>(fd) / kTrackedPerBlock;
  if (block >= tracked_blocks.size()) return EMFILE;
  if (tracked_blocks[block] == nullptr) {
    // A signal handler may call dup, so the memory cannot come from malloc.
    constexpr size_t kBytes = kTrackedPerBlock * sizeof(Tracked);
    const KeptErrno kept;
    void* entries =
        mmap(nullptr, kBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (entries == MAP_FAILED) return ENOMEM;
    Tracked* none = nullptr;
    if (!tracked_blocks[block].compare_exchange_strong(none, static_cast<Tracked*>(entries))) {
      munmap(entries, kBytes);
    }
  }
  Tracked& entry = tracked_blocks[block].load()[fd % kTrackedPerBlock];
  entry.file = file;
  entry.identity = identity_of(fd);
  return 0;
}

int track_duplicate(int original, int copy) {
  const DeviceFile* file = original != copy ? device_file_at(original) : nullptr;
  if (file == nullptr) return 0;
  // A child of vfork must not take an entry that its parent may still need.
  const Tracked* taken = entry_for(copy);
  if (taken != nullptr && taken->file != nullptr && may_share_memory()) return 0;
  if (const int error = track(copy, file)) return error;
  entry_for(copy)->credentials = entry_for(original)->credentials.load();
  return 0;
}

bool has_openers_credentials(int fd) {
  const Tracked* entry = entry_for(fd);
  return entry != nullptr && entry->credentials == credentials_version();
}

int open_session(ipc::Op op, ConstBytes body, int flags, int timeout_ms) {
  Fd session;
  int error = ipc::connect(placement()->socket_path.data(), session);
  if (error == 0) error = ipc::introduce(session.get(), {{op}, body}, timeout_ms);
  if (error != 0) {
    session.reset();
    return fail_with(error == ECONNREFUSED || error == ECONNRESET ? EIO : error);
  }
  fcntl(session.get(), F_SETFL, flags & O_NONBLOCK);
  fcntl(session.get(), F_SETFD, (flags & O_CLOEXEC) != 0 ? FD_CLOEXEC : 0);
  return session.release();
}

int call_daemon(int fd, const ipc::Outgoing& request, ipc::Incoming& reply) {
  std::array<int, ipc::kMaxDescriptors + 1> needed{fd};
  std::ranges::copy(request.descriptors, needed.begin() + 1);
  return with_spare_descriptors(needed, [&] { return ipc::call(fd, request, reply); });
}

bool open_device_file(const char* name, int flags, int& result) {
  for (const DeviceFile* file : kDeviceFiles) {
    const size_t length = std::strlen(file->name);
    if (std::strncmp(name, file->name, length) != 0) continue;
    const char* unit = name + length;
    if (unit[std::strspn(unit, "0123456789")] != '\0') continue;
    result =
        file->open({placement()->node, static_cast<u32>(std::strtoul(unit, nullptr, 10))}, flags);
    if (const int error = result >= 0 ? track(result, file) : 0) {
      close(result);
      result = fail_with(error);
    }
    if (result >= 0) entry_for(result)->credentials = credentials_version();
    return true;
  }
  return false;
}

bool answer_device_ioctl(int fd, unsigned long request, void* argument, int& result) {
  const auto* file = file_with(&DeviceFile::ioctl, fd);
  if (file == nullptr || is_generic_ioctl(request)) return false;
  result = as_system_call([&] { return file->ioctl(fd, request, argument); });
  return true;
}

}  // namespace uhca::shim

using uhca::shim::as_device;
using uhca::shim::as_system_call;
using uhca::shim::DeviceFile;
using uhca::shim::file_with;

UHCA_INTERPOSE int fstat(int fd, struct stat* status) noexcept {
  return as_device(fd, status, UHCA_NEXT(fstat)(fd, status));
}

UHCA_INTERPOSE int fstat64(int fd, struct stat64* status) noexcept {
  return as_device(fd, status, UHCA_NEXT(fstat64)(fd, status));
}

UHCA_INTERPOSE int __fxstat(int version, int fd, struct stat* status) {
  return as_device(fd, status, UHCA_NEXT(__fxstat)(version, fd, status));
}

UHCA_INTERPOSE int __fxstat64(int version, int fd, struct stat64* status) {
  return as_device(fd, status, UHCA_NEXT(__fxstat64)(version, fd, status));
}

UHCA_INTERPOSE ssize_t read(int fd, void* buffer, size_t size) {
  return as_system_call([&] { return uhca::shim::read_any_file(fd, buffer, size); });
}

UHCA_INTERPOSE ssize_t __read_chk(int fd, void* buffer, size_t size, size_t room) {
  return size <= room ? read(fd, buffer, size) : UHCA_NEXT(__read_chk)(fd, buffer, size, room);
}

UHCA_INTERPOSE ssize_t write(int fd, const void* buffer, size_t size) {
  const auto* file = file_with(&DeviceFile::write, fd);
  if (file != nullptr) return as_system_call([&] { return file->write(fd, buffer, size); });
  return UHCA_NEXT(write)(fd, buffer, size);
}
