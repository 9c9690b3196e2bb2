#include "model/memory/program/process_maps.h"

#include <dirent.h>
#include <linux/futex.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

#include <array>
#include <cerrno>
#include <cinttypes>
#include <cstdio>
#include <cstring>

#include "model/shared/raw_memory.h"

namespace uhca::model {
namespace {

// PROCMAP_QUERY of Linux 6.11, which finds one mapping without listing those before it.
struct MapQuery {
  u64 size = sizeof(MapQuery);
  u64 query_flags = 0x10;  // This asks for the mapping that covers the address, or the next.
  u64 address = 0;
  u64 start = 0, end = 0, flags = 0, page_size = 0, offset = 0, inode = 0;
  u32 major = 0, minor = 0, name_size = 0, build_id_size = 0;
  u64 name = 0, build_id = 0;
};
constexpr unsigned long kMapQueryRequest = _IOWR('f', 17, MapQuery);

// This holds any line of /proc/self/maps, unless escapes lengthen the file's name.
using Text = std::array<char, 4096 + 256>;

bool is_special(std::string_view name) {
  return name.starts_with('[') && !name.starts_with("[heap]") && !name.starts_with("[anon");
}

void add_area(MappedAreas& areas, MappedArea area, Range range) {
  const Range part = area.range & range;
  if (part.empty()) return;
  area.offset += part.start - area.range.start;
  area.cut = part.size() != area.range.size();
  area.range = part;
  areas.push_back(area);
}

bool query_areas(int maps, Range range, Text& name, MappedAreas& areas) {
  for (u64 address = range.start; address < range.end;) {
    name[0] = '\0';
    MapQuery query{
        .address = address, .name_size = sizeof name, .name = reinterpret_cast<u64>(name.data())};
    if (syscall(SYS_ioctl, maps, kMapQueryRequest, &query) != 0) return errno == ENOENT;
    // The flags are read, write, execute and shared, and the first three equal PROT_*.
    add_area(areas,
             {.range = {query.start, query.end},
              .protection = static_cast<int>(query.flags & 7),
              .shared = (query.flags & 8) != 0,
              .special = is_special(name.data()),
              .inode = query.inode,
              .offset = query.offset},
             range);
    address = query.end;
  }
  return true;
}

bool parse_area(const char* line, MappedArea& area) {
  std::array<char, 5> rights{};
  int name = 0;
  if (sscanf(line, "%" SCNx64 "-%" SCNx64 " %4s %" SCNx64 " %*s %" SCNu64 " %n", &area.range.start,
             &area.range.end, rights.data(), &area.offset, &area.inode, &name) != 5) {
    return false;
  }
  area.protection = (rights[0] == 'r' ? PROT_READ : 0) | (rights[1] == 'w' ? PROT_WRITE : 0) |
                    (rights[2] == 'x' ? PROT_EXEC : 0);
  area.shared = rights[3] == 's';
  area.special = is_special(line + name);
  return true;
}

bool read_areas(int maps, Range range, Text& text, MappedAreas& areas) {
  bool any = false;
  for (size_t kept = 0;;) {
    const long size = syscall(SYS_read, maps, &text[kept], text.size() - kept);
    if (size <= 0) return size == 0 && any;
    char* line = text.data();
    char* const end = line + kept + size;
    for (char* stop = nullptr; (stop = std::find(line, end, '\n')) != end; line = stop + 1) {
      *stop = '\0';
      // Most lines lie before the range, and their end is all that needs to be read.
      const char* dash = std::strchr(line, '-');
      if (dash == nullptr) return false;
      any = true;
      if (std::strtoull(dash + 1, nullptr, 16) <= range.start) continue;
      MappedArea area;
      if (!parse_area(line, area)) return false;
      if (area.range.start >= range.end) return true;
      add_area(areas, area, range);
    }
    // The rest of a long name does not matter.
    kept = std::min<size_t>(end - line, text.size() / 2);
    std::memmove(text.data(), line, kept);
  }
}

}  // namespace

// /proc/self would describe the main thread, and show no memory once that thread has exited.
std::optional<MappedAreas> mapped_areas(Range range) {
  const Fd maps = open_to_read("/proc/thread-self/maps");
  if (!maps) return std::nullopt;
  Text text;
  MappedAreas areas;
  if (query_areas(maps.get(), range, text, areas)) return areas;
  areas.clear();
  if (read_areas(maps.get(), range, text, areas)) return areas;
  return std::nullopt;
}

bool find_touched_pages(Range range, std::span<bool> touched) {
  constexpr u64 kPresentOrSwapped = u64{3} << 62;
  const Fd pagemap = open_to_read("/proc/thread-self/pagemap");
  std::array<u64, 256> entries;
  for (u64 page = 0; page < touched.size(); page += entries.size()) {
    const u64 count = std::min<u64>(entries.size(), touched.size() - page);
    if (syscall(SYS_pread64, pagemap.get(), entries.data(), count * 8,
                (range.start / kPageSize + page) * 8) != static_cast<long>(count * 8)) {
      return false;
    }
    for (u64 i = 0; i < count; ++i) touched[page + i] = (entries[i] & kPresentOrSwapped) != 0;
  }
  return true;
}

// The kernel refuses to invalidate a locked page, and does nothing at all for any other.
bool is_locked(Range range) {
  return syscall(SYS_msync, range.start, 1, MS_ASYNC | MS_INVALIDATE) != 0 && errno == EBUSY;
}

OwnVector<u64> shared_futex_waits() {
  OwnVector<u64> addresses;
  const Fd tasks = open_to_read("/proc/self/task");
  alignas(dirent64) std::array<char, 1024> entries;
  for (long size = 0; (size = getdents64(tasks.get(), entries.data(), entries.size())) > 0;) {
    for (long at = 0; at < size;) {
      const auto* entry = reinterpret_cast<const dirent64*>(&entries[at]);
      at += entry->d_reclen;
      if (entry->d_name[0] == '.') continue;
      // The file has the number and the arguments of the call in which the thread sleeps.
      std::array<char, 64> text;
      std::snprintf(text.data(), text.size(), "/proc/self/task/%.16s/syscall", entry->d_name);
      if (read_short_file(text.data(), text).empty()) continue;
      long call = 0;
      u64 address = 0;
      u64 operation = 0;
      if (sscanf(text.data(), "%ld %" SCNx64 " %" SCNx64, &call, &address, &operation) == 3 &&
          call == SYS_futex && (operation & FUTEX_PRIVATE_FLAG) == 0) {
        addresses.push_back(address);
      }
    }
  }
  return addresses;
}

bool single_threaded() {
  // A directory has a link for each of its subdirectories, and two more.
  struct stat tasks{};
  return syscall(SYS_newfstatat, AT_FDCWD, "/proc/self/task", &tasks, 0) == 0 &&
         tasks.st_nlink == 3;
}

u64 most_mappings() {
  std::array<char, 32> text;
  if (read_short_file("/proc/sys/vm/max_map_count", text).empty()) return 65530;
  return std::strtoull(text.data(), nullptr, 10);
}

}  // namespace uhca::model
