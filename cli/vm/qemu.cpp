#include "cli/vm/qemu.h"

#include <fcntl.h>
#include <sys/socket.h>

#include <cstdlib>

#include "base/child.h"
#include "cli/command.h"
#include "software/backend.h"

namespace uhca::cli {
namespace {

constexpr std::array kGuestSocketNames{"input", "output", "errors", "status", "console"};

// After the IOMMU's, the options only spare an emulated processor work, or false alarms when the
// host is busy.
constexpr const char* kKernelOptions =
    "console=ttyS0 quiet panic=-1 intel_iommu=on mitigations=off cryptomgr.notests init_on_alloc=0 "
    "audit=0 rcupdate.rcu_expedited=1 no_timer_check tsc=reliable nowatchdog";

}  // namespace

Result<> Qemu::open_sockets() {
  for (size_t i = 0; i < ours_.size(); ++i) {
    std::array<int, 2> pair{};
    const int type = i == raw(GuestSocket::kFrames) ? SOCK_DGRAM : SOCK_STREAM;
    if (socketpair(AF_UNIX, type | SOCK_CLOEXEC, 0, pair.data()) != 0) {
      return fail_errno("cannot make a socket for QEMU");
    }
    ours_[i].reset(pair[0]);
    theirs_[i].reset(pair[1]);
  }
  return {};
}

std::vector<std::string> Qemu::arguments(const GuestImage& image, bool network) const {
  std::vector<std::string> words{"qemu-system-x86_64", "-nodefaults", "-no-user-config",
                                 "-no-reboot"};
  const auto add = [&words](const char* option, std::string value) {
    words.emplace_back(option);
    words.push_back(std::move(value));
  };
  // With more than one thread or processor, the proxy device loses concurrent accesses.
  add("-accel", "tcg,thread=single");
  add("-smp", "1");
  add("-cpu", "Nehalem");
  add("-display", "none");
  add("-m", "1G");
  add("-object", "memory-backend-memfd,id=ram,size=1G,share=on");
  add("-machine", "q35,memory-backend=ram,sata=off,smbus=off,smm=off");
  add("-kernel", image.kernel);
  add("-initrd", fmt::format("/proc/self/fd/{}", image.initrd.get()));
  const auto descriptor = [this](GuestSocket which) { return theirs_[raw(which)].get(); };
  if (virtio_port_) {
    add("-append", fmt::format("{} {}", kKernelOptions, virtio_port_->settings));
    add("-netdev", fmt::format("socket,id=port,fd={}", descriptor(GuestSocket::kFrames)));
    add("-device", fmt::format("virtio-net-pci,netdev=port,addr={},mac={},romfile=",
                               software::kGuestPciSlot, virtio_port_->mac));
  } else {
    add("-append", kKernelOptions);
    add("-device", "intel-iommu,intremap=on,aw-bits=48");
    add("-device", fmt::format("x-pci-proxy-dev,id=card,addr={},fd={}", software::kGuestPciSlot,
                               descriptor(GuestSocket::kProxy)));
    add("-chardev", fmt::format("socket,id=qtest,fd={}", descriptor(GuestSocket::kQtest)));
    add("-object", "qtest,id=interrupts,chardev=qtest,log=none");
  }
  add("-virtfs", "local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap");
  add("-device", "virtio-serial-pci,max_ports=5");
  for (size_t i = 0; i < kGuestSocketNames.size(); ++i) {
    add("-chardev", fmt::format("socket,id={},fd={}", kGuestSocketNames[i], theirs_[i].get()));
    if (i > raw(GuestSocket::kStatus)) continue;
    add("-device",
        fmt::format("virtserialport,nr={0},name={1},chardev={1}", i + 1, kGuestSocketNames[i]));
  }
  add("-serial", "chardev:console");
  if (network) {
    add("-netdev", "user,id=host,ipv6=off");
    add("-device", "virtio-net-pci,netdev=host,romfile=");
  }
  return words;
}

Result<> Qemu::start(const GuestImage& image, bool network) {
  const std::vector<std::string> words = arguments(image, network);
  pid_ = TRY(fork_dependent());
  if (pid_ != 0) {
    theirs_ = {};
    return {};
  }
  setsid();  // a terminal's signals are for uhca, which then ends QEMU
  unsetenv("LD_PRELOAD");
  for (const Fd& socket : theirs_) fcntl(socket.get(), F_SETFD, 0);
  fcntl(image.initrd.get(), F_SETFD, 0);
  // QEMU's own complaints join the guest's console.
  for (const int fd : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    dup2(theirs_[raw(GuestSocket::kConsole)].get(), fd);
  }
  report(execute(words).message + "; Debian has it in qemu-system-x86");
  _exit(kFailureStatus);
}

int Qemu::stop(Duration patience) { return pid_ == 0 ? 0 : reap(std::exchange(pid_, 0), patience); }

}  // namespace uhca::cli
