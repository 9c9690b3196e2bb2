// A program that knows nothing of RDMA. It forks while other threads are inside the calls that the
// shim interposes, and each child makes those calls too. With an argument it overruns the heap.
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <thread>

namespace {

bool use_files_and_memory() {
  constexpr size_t kBytes = 1 << 16;
  const int zero = open("/dev/zero", O_RDONLY);
  void* memory = mmap(nullptr, kBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return read(zero, memory, 1) == 1 && close(zero) == 0 &&
         madvise(memory, kBytes, MADV_DONTNEED) == 0 && munmap(memory, kBytes) == 0;
}

}  // namespace

int main(int argc, char** /*argv*/) {
  if (argc > 1) {
    auto* bytes = static_cast<volatile char*>(std::malloc(argc));
    bytes[argc] = 1;
    std::free(const_cast<char*>(bytes));
    return 0;
  }
  std::atomic<int> started = 0;
  std::atomic<bool> done = false;
  const auto work = [&] {
    ++started;
    while (!done) {
      if (!use_files_and_memory()) std::abort();
    }
  };
  std::thread first(work);
  std::thread second(work);
  while (started != 2) std::this_thread::yield();
  int sum = 0;
  for (int round = 1; round <= 20; ++round) {
    const pid_t child = fork();
    if (child == 0) _exit(use_files_and_memory() ? round : 0);
    int status = 0;
    waitpid(child, &status, 0);
    sum += WEXITSTATUS(status);
  }
  done = true;
  first.join();
  second.join();
  std::printf("%d\n", sum);
}
