#include "model/bus/process_maps.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <array>
#include <cinttypes>
#include <cstdio>
#include <memory>
#include <string_view>

#include "base/fd.h"

namespace uhca::model {
namespace {

using File = std::unique_ptr<FILE, int (*)(FILE*)>;

File open_text(const char* path) { return {fopen(path, "re"), fclose}; }

// PROCMAP_QUERY of Linux 6.11, which finds one mapping without listing those before it.
struct MapQuery {
  u64 size = sizeof(MapQuery);
  u64 query_flags = 0x10;  // the mapping that covers the address, or the next
  u64 address = 0;
  u64 start = 0, end = 0, flags = 0, page_size = 0, offset = 0, inode = 0;
  u32 major = 0, minor = 0, name_size = 0, build_id_size = 0;
  u64 name = 0, build_id = 0;
};
constexpr unsigned long kMapQueryRequest = _IOWR('f', 17, MapQuery);

bool is_special(std::string_view name) {
  return name.starts_with('[') && !name.starts_with("[heap]") && !name.starts_with("[anon");
}

void add_area(std::vector<MappedArea>& areas, MappedArea area, Range range) {
  const Range part = area.range & range;
  if (part.empty()) return;
  area.offset += part.start - area.range.start;
  area.range = part;
  areas.push_back(area);
}

bool query_areas(int maps, Range range, std::vector<MappedArea>& areas) {
  for (u64 address = range.start; address < range.end;) {
    std::array<char, 4096> name;
    name[0] = '\0';
    MapQuery query{
        .address = address, .name_size = name.size(), .name = reinterpret_cast<u64>(name.data())};
    if (ioctl(maps, kMapQueryRequest, &query) != 0) return errno == ENOENT;
    // The flags are read, write, execute and shared, and the first three equal PROT_*.
    add_area(areas,
             {{query.start, query.end},
              static_cast<int>(query.flags & 7),
              (query.flags & 8) != 0,
              is_special(name.data()),
              query.inode,
              query.offset},
             range);
    address = query.end;
  }
  return true;
}

void parse_areas(FILE* maps, Range range, std::vector<MappedArea>& areas) {
  std::array<char, 4096 + 256> line;
  while (fgets(line.data(), line.size(), maps) != nullptr) {
    MappedArea area;
    std::array<char, 5> rights{};
    int name = 0;
    if (sscanf(line.data(), "%" SCNx64 "-%" SCNx64 " %4s %" SCNx64 " %*s %" SCNu64 " %n",
               &area.range.start, &area.range.end, rights.data(), &area.offset, &area.inode,
               &name) != 5) {
      continue;
    }
    if (area.range.start >= range.end) return;
    area.protection = (rights[0] == 'r' ? PROT_READ : 0) | (rights[1] == 'w' ? PROT_WRITE : 0) |
                      (rights[2] == 'x' ? PROT_EXEC : 0);
    area.shared = rights[3] == 's';
    area.special = is_special(&line[name]);
    add_area(areas, area, range);
  }
}

}  // namespace

std::vector<MappedArea> mapped_areas(Range range) {
  std::vector<MappedArea> areas;
  const File maps = open_text("/proc/self/maps");
  if (maps && !query_areas(fileno(maps.get()), range, areas)) {
    areas.clear();
    parse_areas(maps.get(), range, areas);
  }
  return areas;
}

void find_touched_pages(Range range, std::span<bool> touched) {
  constexpr u64 kPresentOrSwapped = u64{3} << 62;
  std::ranges::fill(touched, true);
  const Fd pagemap(open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC));
  std::array<u64, 512> entries;
  for (u64 page = 0; page < touched.size(); page += entries.size()) {
    const u64 count = std::min<u64>(entries.size(), touched.size() - page);
    if (pread(pagemap.get(), entries.data(), count * 8, (range.start / kPageSize + page) * 8) !=
        static_cast<ssize_t>(count * 8)) {
      return;
    }
    for (u64 i = 0; i < count; ++i) touched[page + i] = (entries[i] & kPresentOrSwapped) != 0;
  }
}

bool single_threaded() {
  // A directory has a link for each of its subdirectories, and two more.
  struct stat tasks{};
  return stat("/proc/self/task", &tasks) == 0 && tasks.st_nlink == 3;
}

u64 most_mappings() {
  u64 count = 0;
  const File setting = open_text("/proc/sys/vm/max_map_count");
  return setting && fscanf(setting.get(), "%" SCNu64, &count) == 1 ? count : 65530;
}

}  // namespace uhca::model
