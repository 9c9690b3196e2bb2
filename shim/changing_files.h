// The files of sysfs whose values change: a port's counters, state and tables, and node_desc.
//
// Linux makes such a file's text at each read from offset 0, and serves the reads that follow from
// that text. The daemon never alters a text either: it puts a new file in the old one's place. So
// before a read from offset 0, the shim has the daemon do that, and moves the program's descriptor
// on to the newest file. That takes /proc and a free descriptor, or else the text stays as it is.
#pragma once

#include <sys/types.h>

#include "shim/device_file.h"

namespace uhca::shim {

extern constinit const DeviceFile kChangingFile;

// In place of an offset, this stands for the descriptor's own, as it does in preadv2.
inline constexpr off64_t kOwnOffset = -1;

// Watches a file that has just been opened at `path` below /sys/class/infiniband, if it changes.
void note_opened_in_view(int fd, const char* path);
// The same for a file that has been opened by a relative path, and so may be anywhere.
void note_opened_relative(int fd);
// From now on, the program may have a directory of the view, to which a path can be relative.
void note_visit_to_view();

// Brings the file up to date if the read is from its start, and forgets one that has been closed.
void renew(int fd, off64_t offset);

// Precedes each read of any descriptor. For an ordinary one it makes no system call.
inline void renew_if_changing(int fd, off64_t offset) {
  if (fd >= 0 && offset <= 0 && may_be_open_on(fd, kChangingFile)) [[unlikely]]
    renew(fd, offset);
}

}  // namespace uhca::shim
