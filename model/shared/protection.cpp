#include "model/shared/protection.h"

#include <dirent.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <string>

namespace uhca::model {
namespace {

// Returns ESRCH if the thread has exited, for it then shows no mappings.
int check_thread_maps(const std::string& thread, u64 address, u64 size, bool write) {
  const std::string path = thread + "/maps";
  const auto close = [](FILE* file) { std::fclose(file); };
  const std::unique_ptr<FILE, decltype(close)> maps(std::fopen(path.c_str(), "re"));
  if (maps == nullptr) return errno == ENOENT || errno == ESRCH ? ESRCH : EPERM;

  // Each line starts like "7f00-7f80 rw-p", and the lines are in the order of their addresses.
  const u64 wanted_end = address + size;
  std::array<char, 64> line{};
  while (std::fscanf(maps.get(), " %63[^\n]%*[^\n]", line.data()) == 1) {
    char* rest = nullptr;
    const u64 start = std::strtoull(line.data(), &rest, 16);
    const u64 end = std::strtoull(rest + 1, &rest, 16);
    if (end <= address) continue;
    if (start > address || rest[write ? 2 : 1] == '-') break;
    if (end >= wanted_end) return 0;
    address = end;
  }
  return line[0] == '\0' || std::ferror(maps.get()) != 0 ? ESRCH : EFAULT;
}

}  // namespace

int check_protection(pid_t process, u64 address, u64 size, bool write) {
  const std::string tasks = "/proc/" + std::to_string(process) + "/task/";
  int error = check_thread_maps(tasks + std::to_string(process), address, size, write);
  if (error != ESRCH) return error;

  const auto close = [](DIR* directory) { closedir(directory); };
  const std::unique_ptr<DIR, decltype(close)> threads(opendir(tasks.c_str()));
  // A /proc that hides other users' processes says the same of them as of the dead.
  if (threads == nullptr) return kill(process, 0) != 0 && errno == ESRCH ? ESRCH : EPERM;
  while (const dirent* thread = error == ESRCH ? readdir(threads.get()) : nullptr) {
    if (thread->d_name[0] != '.')
      error = check_thread_maps(tasks + thread->d_name, address, size, write);
  }
  return error;
}

}  // namespace uhca::model
