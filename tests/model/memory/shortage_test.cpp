// A process that is short of something keeps every byte, and what it cannot do fails at once.
#include <fcntl.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <set>

#include "tests/model/memory/connection.h"
#include "tests/support/holdings.h"

namespace uhca::test {
namespace {

void set_limit(int resource, u64 value) {
  const rlimit limit{value, value};
  require(setrlimit(resource, &limit) == 0, "setrlimit");
}

// A program with regions, which then falls short of something and carries on.
class Needy {
 public:
  explicit Needy(Threads threads) {
    reach(Threads::kBeforeRegistering, threads);
    for (u64 index = 0; index < pages_.size(); ++index) fill(touched(index), index);
    for (u64 index = 0; index < kLate; ++index) {
      regions_[index] = device_.register_memory(pages_[index].bytes()).release();
    }
    reach(Threads::kAfterRegistering, threads);
  }

  // Registers, deregisters, unmaps and forks. With `connected` false the program has closed the
  // device's descriptors, so that verbs may fail.
  void carry_on(bool connected = true) {
    const auto start = std::chrono::steady_clock::now();
    errno = 0;
    regions_[kLate] = ibv_reg_mr(device_.pd(), pages_[kLate].data(), kSize, kAllAccess);
    if (const int error = errno; regions_[kLate] == nullptr) {
      const std::set causes = connected ? std::set{EMFILE, ENOMEM, EFBIG, EPERM}
                                        : std::set{EBADF, EIO, ENODEV, ENOTTY, ENOTSOCK};
      EXPECT_TRUE(causes.contains(error)) << "ibv_reg_mr: " << strerror(error);
    }
    EXPECT_LT(std::chrono::steady_clock::now() - start, std::chrono::seconds(5));
    expect_bytes("registration");

    deregister(0, connected);
    expect_bytes("deregistration");
    EXPECT_EQ(munmap(pages_[1].bytes().last(kPageSize).data(), kPageSize), 0);
    map_unseen(reinterpret_cast<u64>(pages_[1].bytes().last(kPageSize).data()), kPageSize);
    expect_bytes("munmap");

    Child child([&] {
      expect_bytes("a fork, in the child");
      for (const Pages& pages : pages_) fill(pages.bytes(), 9);
    });
    fill(touched(2), 8);
    EXPECT_TRUE(child.finish());
    EXPECT_TRUE(holds(touched(2), 8));
    fill(touched(2), 2);
    expect_bytes("a fork");

    for (u64 index = 1; index < pages_.size(); ++index) {
      if (regions_[index] == nullptr) continue;
      if (connected) {
        expect_attached(connection_, Remote::of(*regions_[index]), touched(index).first(kSpan));
        fill(touched(index), index);
      }
      deregister(index, connected);
    }
    expect_bytes("the last deregistration");
  }

  // Posts a SEND that finds no receive, which leaves work for the daemon.
  void post_a_send() {
    post(connection_.qp(), {.local = part(*regions_[2], 0, 8)});
    for (int attempt = 0; attempt < 100; ++attempt) {
      ibv_wc completion{};
      ibv_poll_cq(connection_.qp()->send_cq, 1, &completion);
      usleep(100);
    }
  }

 private:
  static constexpr u64 kSize = 4 << 20;
  static constexpr u64 kLate = 3;  // these pages are registered during the shortage

  Bytes touched(u64 index) const { return pages_[index].bytes().first(kSize / 2); }

  void deregister(u64 index, bool connected) {
    const int error = ibv_dereg_mr(regions_[index]);
    EXPECT_TRUE(error == 0 || !connected) << "ibv_dereg_mr: " << strerror(error);
  }

  void expect_bytes(const char* after) const {
    for (u64 index = 0; index < pages_.size(); ++index) {
      EXPECT_TRUE(holds(touched(index), index) && is_zero(pages_[index].bytes().last(kSpan)))
          << "region " << index << " lost bytes after " << after;
    }
  }

  Device device_;
  Connection connection_{device_, Origin::kLoopback};
  std::array<Pages, 4> pages_{Pages(kSize), Pages(kSize), Pages(kSize), Pages(kSize)};
  std::array<ibv_mr*, 4> regions_{};
};

// The shortage is a child's, so that it does not hinder the report of the result.
class ShortOf : public testing::TestWithParam<Threads> {
 protected:
  static void expect_unharmed(void (*fall_short)()) {
    run_in_child([&] {
      Needy program(GetParam());
      fall_short();
      program.carry_on();
    });
  }
};

TEST_P(ShortOf, FileSize) {
  expect_unharmed([] { set_limit(RLIMIT_FSIZE, 0); });
}

TEST_P(ShortOf, FileSizeFromTheStart) {
  run_in_child([] {
    set_limit(RLIMIT_FSIZE, 1 << 30);
    Needy(GetParam()).carry_on();
  });
}

TEST_P(ShortOf, ItsMainThread) {
  run_in_child([] {
    Needy program(GetParam());
    std::thread([&] {
      try {
        const auto gone = [] { return status_field(getpid(), "State:").contains("Z"); };
        EXPECT_TRUE(soon(gone));
        program.carry_on();
      } catch (const std::exception& error) {
        ADD_FAILURE() << error.what();
      }
      end_child();
    }).detach();
    // This is how pthread_exit ends, once it has unwound frames that are needed here.
    syscall(SYS_exit, 0);
  });
}

TEST(Shortage, OfItsMainThreadLeavesMemoryPagedOnDemand) {
  run_in_child([] {
    const Device device;
    Connection connection(device, Origin::kLoopback);
    const Pages pages(kSpan);
    const auto region = device.register_memory(pages.bytes(), kAllAccess | IBV_ACCESS_ON_DEMAND);
    std::thread([&] {
      try {
        EXPECT_TRUE(soon([] { return status_field(getpid(), "State:").contains("Z"); }));
        expect_attached(connection, Remote::of(*region), pages.bytes());
        require(mprotect(pages.data(), kSpan, PROT_READ) == 0, "mprotect");
        EXPECT_EQ(connection.read(Remote::of(*region), 8), Data(pages.data(), pages.data() + 8));
        EXPECT_ANY_THROW(connection.write(Remote::of(*region), pattern(8)));
      } catch (const std::exception& error) {
        ADD_FAILURE() << error.what();
      }
      end_child();
    }).detach();
    syscall(SYS_exit, 0);
  });
}

// Closes every descriptor above the standard ones, and puts a file at each of their numbers.
std::vector<int> reuse_descriptors() {
  std::vector<int> numbers;
  for (int fd = 3, limit = std::min(getdtablesize(), 1 << 16); fd < limit; ++fd) {
    if (fd < 24 || fcntl(fd, F_GETFD) >= 0) numbers.push_back(fd);
  }
  require(close_range(3, ~0U, 0) == 0, "close_range");
  for (const int fd : numbers) {
    Fd file(memfd_create("the program's", 0));
    require(pwrite(file.get(), pattern(kSpan, fd).data(), kSpan, 0) == kSpan, "pwrite");
    require(dup2(file.get(), fd) == fd, "dup2");
    if (file.get() == fd) file.release();
  }
  return numbers;
}

TEST_P(ShortOf, TheDescriptorsThatItClosedAndReused) {
  run_in_child([] {
    Needy program(GetParam());
    const std::vector<int> files = reuse_descriptors();
    program.post_a_send();
    program.carry_on(false);
    for (const int fd : files) {
      std::vector<u8> stored(kSpan + 1);
      EXPECT_EQ(lseek(fd, 0, SEEK_CUR), 0) << "descriptor " << fd;
      EXPECT_EQ(pread(fd, stored.data(), stored.size(), 0), kSpan) << fd;
      EXPECT_TRUE(holds(Bytes(stored).first(kSpan), fd)) << "descriptor " << fd;
    }
    end_child();
  });
}

INSTANTIATE_TEST_SUITE_P(Shortage, ShortOf, testing::ValuesIn(kAllThreads), CaseName());

// Sanitizers need address space and descriptors of their own, so these cases stand apart.
class OutOf : public ShortOf {};

TEST_P(OutOf, Descriptors) {
  expect_unharmed([] {
    set_limit(RLIMIT_NOFILE, 64);
    while (open("/dev/null", O_RDONLY) >= 0) {
    }
  });
}

TEST_P(OutOf, AddressSpace) {
  expect_unharmed([] { set_limit(RLIMIT_AS, (status_kib("VmSize:") + 512) << 10); });
}

void use_up_data_limit() {
  while (mmap(nullptr, kPageSize, kReadAndWrite, kAnonymous, -1, 0) != MAP_FAILED) {
  }
}

// With no room for private pages, a fork may fail. It may not leave parent and child sharing them.
TEST_P(OutOf, RoomForData) {
  for (const bool from_the_start : {true, false}) {
    run_in_child([&] {
      const Device device;
      const Pages pages(kSpan);
      fill(pages.bytes(), 1);
      const auto limit = [] { set_limit(RLIMIT_DATA, (status_kib("VmData:") + (64 << 10)) << 10); };
      if (from_the_start) limit();
      reach(Threads::kBeforeRegistering, GetParam());
      auto mr = device.register_memory(pages.bytes());
      reach(Threads::kAfterRegistering, GetParam());
      if (!from_the_start) limit();
      use_up_data_limit();

      const pid_t child = fork();
      if (child == 0) {
        fill(pages.bytes(), 2);
        _exit(0);
      }
      EXPECT_TRUE(child > 0 ? waitpid(child, nullptr, 0) == child
                            : errno == ENOMEM && !from_the_start);
      EXPECT_TRUE(holds(pages.bytes(), 1));
      EXPECT_EQ(ibv_dereg_mr(mr.release()), 0);
      EXPECT_TRUE(holds(pages.bytes(), 1));
      end_child();
    });
  }
}

INSTANTIATE_TEST_SUITE_P(Limits, OutOf, testing::ValuesIn(kAllThreads), CaseName());

void hide_proc() {
  require(unshare(CLONE_NEWNS) == 0 &&
              mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) == 0 &&
              mount("none", "/proc", "tmpfs", 0, nullptr) == 0,
          "hiding /proc in a mount namespace");
}

class NoProc : public ShortOf {};

TEST_P(NoProc, AfterRegistering) { expect_unharmed(hide_proc); }

TEST_P(NoProc, FromTheStart) {
  run_in_child([] {
    hide_proc();
    Needy(GetParam()).carry_on();
  });
}

INSTANTIATE_TEST_SUITE_P(Root, NoProc, testing::ValuesIn(kAllThreads), CaseName());

// Locking a whole process takes more than an ordinary user's RLIMIT_MEMLOCK.
void expect_modest_mlockall(bool before_opening) {
  Child child([&] {
    const Pages early(kSpan);
    const auto lock = [] { require(mlockall(MCL_CURRENT | MCL_FUTURE) == 0, "mlockall"); };
    if (before_opening) lock();
    const Device device;
    Connection connection(device, Origin::kLoopback);
    auto early_mr = device.register_memory(early.bytes());
    if (!before_opening) lock();
    const Pages late(kSpan);
    auto late_mr = device.register_memory(late.bytes());
    expect_attached(connection, Remote::of(*early_mr), early.bytes());
    expect_attached(connection, Remote::of(*late_mr), late.bytes());
    const auto locked = [&] {
      return has_vm_flag(early.data(), "lo") && has_vm_flag(late.data(), "lo") &&
             has_vm_flag(&device, "lo");
    };
    EXPECT_TRUE(locked());
    early_mr.reset();
    late_mr.reset();
    EXPECT_TRUE(locked());
  });
  // The parent watches, and kills a child that would otherwise fill the machine's memory.
  constexpr u64 kMostKib = 256 << 10;
  u64 peak_kib = 0;
  child.resume();
  ASSERT_TRUE(soon([&] {
    peak_kib = std::max(peak_kib, status_kib("VmHWM:", child.pid()));
    return peak_kib >= kMostKib || status_field(child.pid(), "State:").contains("zombie");
  }));
  ASSERT_LT(peak_kib, kMostKib);
  EXPECT_TRUE(child.finish());
}

TEST(RootMlockall, BeforeOpeningTheDevice) { expect_modest_mlockall(true); }
TEST(RootMlockall, AfterOpeningTheDevice) { expect_modest_mlockall(false); }

}  // namespace
}  // namespace uhca::test
