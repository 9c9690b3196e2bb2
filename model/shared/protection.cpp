#include "model/shared/protection.h"

#include <array>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <string>

namespace uhca::model {

int check_protection(pid_t process, u64 address, u64 size, bool write) {
  const std::string path = "/proc/" + std::to_string(process) + "/maps";
  const auto close = [](FILE* file) { std::fclose(file); };
  const std::unique_ptr<FILE, decltype(close)> maps(std::fopen(path.c_str(), "re"));
  if (maps == nullptr) return EPERM;

  // Each line starts like "7f00-7f80 rw-p", and the lines are in the order of their addresses.
  const u64 wanted_end = address + size;
  std::array<char, 64> line;
  while (std::fscanf(maps.get(), " %63[^\n]%*[^\n]", line.data()) == 1) {
    char* rest = nullptr;
    const u64 start = std::strtoull(line.data(), &rest, 16);
    const u64 end = std::strtoull(rest + 1, &rest, 16);
    if (end <= address) continue;
    if (start > address || rest[write ? 2 : 1] == '-') break;
    if (end >= wanted_end) return 0;
    address = end;
  }
  return EFAULT;
}

}  // namespace uhca::model
