// The files of /dev/infiniband. Most are a connection to the daemon, which keeps their state; so
// poll, epoll, O_NONBLOCK, fork and close need no help from the shim. The table of
// their descriptors also has the few other files that the shim must recognise.
#pragma once

#include <sys/types.h>

#include "shim/shim.h"

namespace uhca::shim {

// Each operation behaves as its system call, with -1 and errno. One left null goes to the kernel.
struct DeviceFile {
  const char* name = nullptr;  // without the unit number: "umad"
  int (*open)(ipc::DeviceAddress address, int flags) = nullptr;
  ssize_t (*read)(int fd, void* buffer, size_t size) = nullptr;
  ssize_t (*write)(int fd, const void* buffer, size_t size) = nullptr;
  int (*ioctl)(int fd, unsigned long request, void* argument) = nullptr;
  // Takes over a read that the kernel has answered with the end of the connection.
  ssize_t (*read_at_end)(int fd, void* buffer, size_t size) = nullptr;
  // Recognises a file whose inode does not stay the same.
  bool (*is_at)(int fd) = nullptr;
};

// device_file.cpp lists these.
extern constinit const DeviceFile kUverbsFile;
extern constinit const DeviceFile kRdmaCmFile;
extern constinit const DeviceFile kUmadFile;
extern constinit const DeviceFile kIssmFile;

// The `open` of a file that is a session: connects, sends `op` with `body`, and applies O_NONBLOCK
// and O_CLOEXEC. A `timeout_ms` of ipc::kForever lets the daemon hold back its answer.
int open_session(ipc::Op op, ConstBytes body, int flags, int timeout_ms = ipc::kReplyTimeoutMs);

// ipc::call for an open device file, which works even if the program has no descriptor left.
int call_daemon(int fd, const ipc::Outgoing& request, ipc::Incoming& reply);

// Opens the file with this name in /dev/infiniband. False if the name is not a device's.
bool open_device_file(const char* name, int flags, int& result);

// Has the device file at `fd` answer an ioctl. False if the call is not a device file's.
bool answer_device_ioctl(int fd, unsigned long request, void* argument, int& result);

// Has the kernel read, and a device file's `read_at_end` take over at its end.
ssize_t read_from_kernel(int fd, void* buffer, size_t size);
// Does the same, but lets the provider answer for a completion channel.
ssize_t read_file_or_channel(int fd, void* buffer, size_t size);

// Sends later calls on `fd` to `file`, until the descriptor is closed. Returns zero or an errno.
int track(int fd, const DeviceFile* file);
// The same for `copy`, if `original` is tracked. For any other this makes no system call.
int track_duplicate(int original, int copy);
const DeviceFile* device_file_at(int fd);  // nullptr for any other descriptor
bool is_open_on(int fd, const DeviceFile& file);
// Makes no system call, and so is also true for a later file with the number, until untrack().
bool may_be_open_on(int fd, const DeviceFile& file);
void untrack(int fd);
// Whether the process has the credentials with which the device file at `fd` was opened.
bool has_openers_credentials(int fd);

}  // namespace uhca::shim
