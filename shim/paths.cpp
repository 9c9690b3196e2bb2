// Every spelling under which libc takes a path that a program may aim at the RDMA subsystem.
// Both macros would rename or inline the functions defined here.
#undef _FORTIFY_SOURCE
#undef _FILE_OFFSET_BITS

#include <dirent.h>
#include <fcntl.h>
#include <glob.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#include <cstdarg>
#include <cstdio>

#include "shim/changing_files.h"
#include "shim/device_file.h"
#include "shim/view.h"

using uhca::shim::Redirected;
using uhca::shim::without_root;

namespace {

// Follows each call that opens `path` for reading.
void note_opened(int fd, const char* path, const Redirected& target) {
  if (fd < 0) return;
  if (target.moved()) uhca::shim::note_opened_in_view(fd, target.adapter_file());
  if (path[0] != '/') uhca::shim::note_opened_relative(fd);
}

template <class Open>
int open_in_view(const char* path, int flags, Open open_path) {
  const Redirected target(path);
  const char* device = target.below("/dev/infiniband/");
  int result = -1;
  if (device != nullptr && (flags & O_PATH) == 0 && access(target, F_OK) == 0 &&
      uhca::shim::open_device_file(device, flags, result)) {
    return result;
  }
  if (target.below("/sys/") != nullptr && (flags & O_ACCMODE) != O_RDONLY) {
    return uhca::shim::fail_with(EACCES);
  }
  uhca::shim::refresh(target.adapter_file());
  result = open_path(target);
  if ((flags & (O_ACCMODE | O_PATH | O_DIRECTORY)) == O_RDONLY) note_opened(result, path, target);
  if (target.moved()) uhca::shim::note_visit_to_view();
  return result;
}

template <class Open>
int open_redirected(const char* path, int flags, Open open_path) {
  return uhca::shim::as_system_call([&] { return open_in_view(path, flags, open_path); });
}

template <class Open>
FILE* open_stream(const char* path, const char* mode, Open open_path) {
  const Redirected target(path);
  if (target.below("/sys/") != nullptr && std::strpbrk(mode, "wa+") != nullptr) {
    errno = EACCES;
    return nullptr;
  }
  uhca::shim::refresh(target.adapter_file());
  FILE* stream = open_path(target, mode);
  if (stream != nullptr && mode[0] == 'r') note_opened(fileno(stream), path, target);
  return stream;
}

template <class Matches, class Glob>
int glob_redirected(const char* pattern, int flags, Matches* matches, Glob glob_pattern) {
  const Redirected target(pattern);
  const int result = glob_pattern(target);
  if (result == 0 && target.moved()) {
    char** paths = matches->gl_pathv + ((flags & GLOB_DOOFFS) != 0 ? matches->gl_offs : 0);
    for (char* path : std::span(paths, matches->gl_pathc)) without_root(path);
  }
  return result;
}

}  // namespace

// The mode argument is there only if the call may create a file.
#define UHCA_MODE_AFTER(flags)                                            \
  ({                                                                      \
    mode_t mode = 0;                                                      \
    if (((flags) & O_CREAT) != 0 || ((flags) & O_TMPFILE) == O_TMPFILE) { \
      va_list arguments;                                                  \
      va_start(arguments, flags);                                         \
      mode = va_arg(arguments, mode_t);                                   \
      va_end(arguments);                                                  \
    }                                                                     \
    mode;                                                                 \
  })

// NOLINTBEGIN(bugprone-macro-parentheses): the parameters are lists of parameters and arguments.

// Defines `name` to open `target` in place of `path`.
#define UHCA_OPEN(name, parameters, mode_value, arguments)                                 \
  UHCA_INTERPOSE int name parameters {                                                     \
    [[maybe_unused]] const mode_t creation = mode_value;                                   \
    return open_redirected(path, flags,                                                    \
                           [&](const char* target) { return UHCA_NEXT(name) arguments; }); \
  }

// Defines `name` to pass `target` in place of `path`.
#define UHCA_REDIRECT(type, name, parameters, arguments) \
  UHCA_INTERPOSE type name parameters {                  \
    const Redirected target(path);                       \
    return UHCA_NEXT(name) arguments;                    \
  }

// NOLINTEND(bugprone-macro-parentheses)

// clang-format off
UHCA_OPEN(open, (const char* path, int flags, ...), UHCA_MODE_AFTER(flags), (target, flags, creation))
UHCA_OPEN(open64, (const char* path, int flags, ...), UHCA_MODE_AFTER(flags), (target, flags, creation))
UHCA_OPEN(openat, (int at, const char* path, int flags, ...), UHCA_MODE_AFTER(flags), (at, target, flags, creation))
UHCA_OPEN(openat64, (int at, const char* path, int flags, ...), UHCA_MODE_AFTER(flags), (at, target, flags, creation))
UHCA_OPEN(__open_2, (const char* path, int flags), 0, (target, flags))
UHCA_OPEN(__open64_2, (const char* path, int flags), 0, (target, flags))
UHCA_OPEN(__openat_2, (int at, const char* path, int flags), 0, (at, target, flags))
UHCA_OPEN(__openat64_2, (int at, const char* path, int flags), 0, (at, target, flags))

UHCA_REDIRECT(int, stat, (const char* path, struct stat* out) noexcept, (target, out))
UHCA_REDIRECT(int, stat64, (const char* path, struct stat64* out) noexcept, (target, out))
UHCA_REDIRECT(int, lstat, (const char* path, struct stat* out) noexcept, (target, out))
UHCA_REDIRECT(int, lstat64, (const char* path, struct stat64* out) noexcept, (target, out))
UHCA_REDIRECT(int, fstatat, (int at, const char* path, struct stat* out, int flags) noexcept, (at, target, out, flags))
UHCA_REDIRECT(int, fstatat64, (int at, const char* path, struct stat64* out, int flags) noexcept, (at, target, out, flags))
UHCA_REDIRECT(int, statx, (int at, const char* path, int flags, unsigned mask, struct statx* out) noexcept, (at, target, flags, mask, out))

UHCA_REDIRECT(int, access, (const char* path, int mode) noexcept, (target, mode))
UHCA_REDIRECT(int, eaccess, (const char* path, int mode) noexcept, (target, mode))
UHCA_REDIRECT(int, euidaccess, (const char* path, int mode) noexcept, (target, mode))
UHCA_REDIRECT(int, faccessat, (int at, const char* path, int mode, int flags) noexcept, (at, target, mode, flags))

UHCA_REDIRECT(ssize_t, readlink, (const char* path, char* out, size_t size) noexcept, (target, out, size))
UHCA_REDIRECT(ssize_t, readlinkat, (int at, const char* path, char* out, size_t size) noexcept, (at, target, out, size))
UHCA_REDIRECT(ssize_t, __readlink_chk, (const char* path, char* out, size_t size, size_t room), (target, out, size, room))
UHCA_REDIRECT(ssize_t, __readlinkat_chk, (int at, const char* path, char* out, size_t size, size_t room), (at, target, out, size, room))
UHCA_REDIRECT(ssize_t, getxattr, (const char* path, const char* name, void* out, size_t size) noexcept, (target, name, out, size))
UHCA_REDIRECT(ssize_t, lgetxattr, (const char* path, const char* name, void* out, size_t size) noexcept, (target, name, out, size))
UHCA_REDIRECT(ssize_t, listxattr, (const char* path, char* out, size_t size) noexcept, (target, out, size))
UHCA_REDIRECT(ssize_t, llistxattr, (const char* path, char* out, size_t size) noexcept, (target, out, size))

UHCA_REDIRECT(int, scandir, (const char* path, dirent*** out, int (*keep)(const dirent*), int (*order)(const dirent**, const dirent**)), (target, out, keep, order))
UHCA_REDIRECT(int, scandir64, (const char* path, dirent64*** out, int (*keep)(const dirent64*), int (*order)(const dirent64**, const dirent64**)), (target, out, keep, order))

// Programs built against a glibc older than 2.33, as conda's are, import these in place of stat.
UHCA_REDIRECT(int, __xstat, (int version, const char* path, void* out), (version, target, out))
UHCA_REDIRECT(int, __xstat64, (int version, const char* path, void* out), (version, target, out))
UHCA_REDIRECT(int, __lxstat, (int version, const char* path, void* out), (version, target, out))
UHCA_REDIRECT(int, __lxstat64, (int version, const char* path, void* out), (version, target, out))
UHCA_REDIRECT(int, __fxstatat, (int version, int at, const char* path, void* out, int flags), (version, at, target, out, flags))
UHCA_REDIRECT(int, __fxstatat64, (int version, int at, const char* path, void* out, int flags), (version, at, target, out, flags))
// clang-format on

UHCA_INTERPOSE int chdir(const char* path) noexcept {
  const Redirected target(path);
  if (target.moved()) uhca::shim::note_visit_to_view();
  return UHCA_NEXT(chdir)(target);
}

UHCA_INTERPOSE DIR* opendir(const char* path) {
  const Redirected target(path);
  if (target.moved()) uhca::shim::note_visit_to_view();
  return UHCA_NEXT(opendir)(target);
}

UHCA_INTERPOSE FILE* fopen(const char* path, const char* mode) {
  return open_stream(path, mode, UHCA_NEXT(fopen));
}

UHCA_INTERPOSE FILE* fopen64(const char* path, const char* mode) {
  return open_stream(path, mode, UHCA_NEXT(fopen64));
}

UHCA_INTERPOSE char* realpath(const char* path, char* out) noexcept {
  const Redirected target(path);
  char* resolved = UHCA_NEXT(realpath)(target, out);
  return target.moved() ? without_root(resolved) : resolved;
}

UHCA_INTERPOSE char* __realpath_chk(const char* path, char* out, size_t room) {
  return room >= PATH_MAX ? realpath(path, out) : UHCA_NEXT(__realpath_chk)(path, out, room);
}

UHCA_INTERPOSE char* canonicalize_file_name(const char* path) noexcept {
  return realpath(path, nullptr);
}

UHCA_INTERPOSE int glob(const char* pattern, int flags, int (*on_error)(const char*, int),
                        glob_t* matches) noexcept {
  return glob_redirected(pattern, flags, matches, [&](const char* target) {
    return UHCA_NEXT(glob)(target, flags, on_error, matches);
  });
}

UHCA_INTERPOSE int glob64(const char* pattern, int flags, int (*on_error)(const char*, int),
                          glob64_t* matches) noexcept {
  return glob_redirected(pattern, flags, matches, [&](const char* target) {
    return UHCA_NEXT(glob64)(target, flags, on_error, matches);
  });
}
