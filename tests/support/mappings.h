// What the kernel tells of the calling process's memory.
#pragma once

#include <sys/mman.h>

#include <cstring>
#include <fstream>
#include <string>

#include "base/types.h"

namespace uhca::test {

inline constexpr int kReadAndWrite = PROT_READ | PROT_WRITE;
inline constexpr int kAnonymous = MAP_PRIVATE | MAP_ANONYMOUS;

// Reads a list of mappings up to the heading of the one that holds `pointer`, and returns that.
inline std::string find_mapping(std::istream& list, const void* pointer) {
  const auto address = reinterpret_cast<u64>(pointer);
  for (std::string line; std::getline(list, line);) {
    char* rest = nullptr;
    const u64 start = strtoull(line.c_str(), &rest, 16);
    if (*rest == '-' && start <= address && address < strtoull(rest + 1, nullptr, 16)) return line;
  }
  return {};
}

// The line of /proc/self/maps for an address, or nothing if it is not mapped.
inline std::string mapping_at(const void* pointer) {
  std::ifstream maps("/proc/self/maps");
  return find_mapping(maps, pointer);
}

inline bool is_shared(const void* pointer) { return mapping_at(pointer).contains(" rw-s "); }

// Whether the mapping has one of the VmFlags of proc(5), such as "lo" for locked.
inline bool has_vm_flag(const void* pointer, const std::string& flag) {
  std::ifstream smaps("/proc/self/smaps");
  find_mapping(smaps, pointer);
  for (std::string line; std::getline(smaps, line);) {
    if (line.starts_with("VmFlags:")) return line.contains(" " + flag);
  }
  return false;
}

inline bool is_zero(ConstBytes bytes) {
  return bytes.empty() ||
         (bytes[0] == 0 && std::memcmp(bytes.data(), bytes.data() + 1, bytes.size() - 1) == 0);
}

}  // namespace uhca::test
