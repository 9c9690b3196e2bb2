// Every spelling of a read but read itself, so that a changing file is current whichever is used.
// stdio's own reads stay inside libc, so its functions are here too.
#undef _FORTIFY_SOURCE  // Both macros would rename or inline the functions defined here.
#undef _FILE_OFFSET_BITS

#include <sys/uio.h>
#include <unistd.h>

#include <cstdarg>
#include <cstdio>

#include "shim/changing_files.h"

using uhca::shim::kOwnOffset;
using uhca::shim::renew_if_changing;

namespace {

// The stream's descriptor, or -1 if input is left in its buffer, since its offset is then past the
// start. A read of no bytes may come with no stream.
int descriptor_if_drained(const FILE* stream) {
  return stream != nullptr && stream->_IO_read_ptr >= stream->_IO_read_end ? stream->_fileno : -1;
}

[[gnu::constructor]] void resolve_before_any_signal_handler_needs_them() {
  UHCA_NEXT(readv);
  UHCA_NEXT(pread);
  UHCA_NEXT(pread64);
}

}  // namespace

// NOLINTBEGIN(bugprone-macro-parentheses): the parameters are lists of parameters and arguments.

// libc's headers inline or rename some of these functions, so each has a name of its own in C++.
#define UHCA_READ(type, name, fd, offset, parameters, arguments) \
  UHCA_INTERPOSE type uhca_##name parameters asm(#name);         \
  type uhca_##name parameters {                                  \
    renew_if_changing(fd, offset);                               \
    return uhca::shim::next<#name, type parameters>() arguments; \
  }

#define UHCA_READ_STREAM(type, name, parameters, arguments) \
  UHCA_READ(type, name, descriptor_if_drained(stream), kOwnOffset, parameters, arguments)

// Defines both the function that takes a list of arguments and the one that takes them one by one.
#define UHCA_SCAN(prefix)                                                                   \
  UHCA_READ_STREAM(int, prefix##vfscanf, (FILE * stream, const char* format, va_list list), \
                   (stream, format, list))                                                  \
  UHCA_INTERPOSE int uhca_##prefix##fscanf(FILE*, const char*, ...) asm(#prefix "fscanf");  \
  int uhca_##prefix##fscanf(FILE* stream, const char* format, ...) {                        \
    va_list list;                                                                           \
    va_start(list, format);                                                                 \
    const int result = uhca_##prefix##vfscanf(stream, format, list);                        \
    va_end(list);                                                                           \
    return result;                                                                          \
  }

// NOLINTEND(bugprone-macro-parentheses)

// clang-format off
UHCA_READ(ssize_t, readv, fd, kOwnOffset, (int fd, const iovec* parts, int count), (fd, parts, count))
UHCA_READ(ssize_t, pread, fd, at, (int fd, void* out, size_t size, off_t at), (fd, out, size, at))
UHCA_READ(ssize_t, pread64, fd, at, (int fd, void* out, size_t size, off64_t at), (fd, out, size, at))
UHCA_READ(ssize_t, __pread_chk, fd, at, (int fd, void* out, size_t size, off_t at, size_t room), (fd, out, size, at, room))
UHCA_READ(ssize_t, __pread64_chk, fd, at, (int fd, void* out, size_t size, off64_t at, size_t room), (fd, out, size, at, room))
UHCA_READ(ssize_t, preadv, fd, at, (int fd, const iovec* parts, int count, off_t at), (fd, parts, count, at))
UHCA_READ(ssize_t, preadv64, fd, at, (int fd, const iovec* parts, int count, off64_t at), (fd, parts, count, at))
UHCA_READ(ssize_t, preadv2, fd, at, (int fd, const iovec* parts, int count, off_t at, int flags), (fd, parts, count, at, flags))
UHCA_READ(ssize_t, preadv64v2, fd, at, (int fd, const iovec* parts, int count, off64_t at, int flags), (fd, parts, count, at, flags))

UHCA_READ_STREAM(size_t, fread, (void* out, size_t size, size_t count, FILE* stream), (out, size, count, stream))
UHCA_READ_STREAM(size_t, fread_unlocked, (void* out, size_t size, size_t count, FILE* stream), (out, size, count, stream))
UHCA_READ_STREAM(size_t, __fread_chk, (void* out, size_t room, size_t size, size_t count, FILE* stream), (out, room, size, count, stream))
UHCA_READ_STREAM(size_t, __fread_unlocked_chk, (void* out, size_t room, size_t size, size_t count, FILE* stream), (out, room, size, count, stream))
UHCA_READ_STREAM(char*, fgets, (char* out, int size, FILE* stream), (out, size, stream))
UHCA_READ_STREAM(char*, fgets_unlocked, (char* out, int size, FILE* stream), (out, size, stream))
UHCA_READ_STREAM(char*, __fgets_chk, (char* out, size_t room, int size, FILE* stream), (out, room, size, stream))
UHCA_READ_STREAM(char*, __fgets_unlocked_chk, (char* out, size_t room, int size, FILE* stream), (out, room, size, stream))
UHCA_READ_STREAM(ssize_t, getline, (char** out, size_t* room, FILE* stream), (out, room, stream))
UHCA_READ_STREAM(ssize_t, getdelim, (char** out, size_t* room, int end, FILE* stream), (out, room, end, stream))
UHCA_READ_STREAM(ssize_t, __getdelim, (char** out, size_t* room, int end, FILE* stream), (out, room, end, stream))
UHCA_READ_STREAM(int, fgetc, (FILE* stream), (stream))
UHCA_READ_STREAM(int, fgetc_unlocked, (FILE* stream), (stream))
UHCA_READ_STREAM(int, getc, (FILE* stream), (stream))
UHCA_READ_STREAM(int, getc_unlocked, (FILE* stream), (stream))
UHCA_READ_STREAM(int, _IO_getc, (FILE* stream), (stream))
UHCA_READ_STREAM(int, __uflow, (FILE* stream), (stream))  // An inlined getc_unlocked calls this.

UHCA_SCAN()
UHCA_SCAN(__isoc99_)
UHCA_SCAN(__isoc23_)
// clang-format on
