// uhca vm: a program in a QEMU guest that has a host's card in a PCI slot, or only its port.
#include <fcntl.h>

#include "base/text.h"
#include "cli/fabric_handle.h"
#include "cli/program.h"
#include "cli/vm/relay.h"

namespace uhca::cli {
namespace {

class VmCommand final : public Command {
 public:
  VmCommand() : Command("vm", "Run a program in a QEMU guest that has the model as a PCI card") {}

  void declare(Parser& parser) override {
    parser.choice("--driver", {"linux", "vfio", "rxe"}, job_.driver,
                  "Linux's own mlx5 drivers, uhca's over vfio-pci, or Soft-RoCE with no card");
    parser.option("--kernel", "PACKAGE", job_.kernel_package,
                  "The guest's kernel: a Debian package's name, or the path of a .deb");
    parser.option("--node", "NAME", node_,
                  "The host whose card the guest gets; by default the first");
    fabric_options_.declare(parser);
    parser.flag("--network", job_.network,
                "Let the guest reach this machine's loopback as 10.0.2.2");
    parser.option("--trace", "FILE", trace_file_,
                  "Write each firmware command, decoded, to a file");
    parser.flag("--console", show_console_, "Show the guest kernel's console on standard error");
    parser.program(job_.program);
  }

  Result<int> run() override { return pass_on(TRY(run_guest())); }

 private:
  // Returns waitpid's status, with QEMU and a private fabric gone.
  Result<int> run_guest() {
#ifndef __x86_64__
    return fail(ENOTSUP, "the guest runs this machine's programs, so uhca vm needs x86-64");
#endif
    if (job_.driver.empty())
      return fail(EINVAL, "say which driver: --driver linux, --driver vfio or --driver rxe");
    if (!job_.has_card() && !trace_file_.empty())
      return fail(EINVAL, "--driver rxe has no card, and so no commands for --trace");
    if (!job_.has_card() && fabric_options_.link_layer == "infiniband")
      return fail(EINVAL, "rxe needs Ethernet, so leave --link-layer infiniband out");
    const Fd trace = TRY(open_trace());
    const GuestImage image = TRY(make_guest_image(job_));
    const auto fabric = TRY(find_fabric());
    // QEMU 7.2 can free the IOMMU's page of registers during the store that turns translation on,
    // if the proxy lets go of the global lock just then. That is before the guest meets the card.
    constexpr int kMostBoots = 16;
    for (int boot = 1;; ++boot) {
      Result<int> status = boot_once(*fabric, image, trace);
      if (status || status.error().code != kCrashedInBoot || boot == kMostBoots) return status;
    }
  }

  Result<std::unique_ptr<FabricHandle>> find_fabric() const {
    if (auto running = TRY(FabricHandle::join_if_suitable(fabric_options_))) return running;
    FabricOptions options = fabric_options_;
    if (!job_.has_card()) options.link_layer = "ethernet";
    return FabricHandle::start(options, FabricHandle::Lifetime::kPrivate);
  }

  Result<int> boot_once(FabricHandle& fabric, const GuestImage& image, const Fd& trace) {
    ipc::Channel loan = TRY(fabric.connect());
    Qemu qemu;
    TRY(qemu.open_sockets());
    TRY(job_.has_card() ? lend_card(loan, qemu, trace) : lend_port(loan, qemu));
    TRY(fabric.await_active());
    TRY(qemu.start(image, job_.network));
    const int status = TRY(relay(qemu, loan.fd(), show_console_));
    qemu.stop();
    if (trace) TRY(loan.call(ipc::Op::kLendCard));
    return status;
  }

  // The daemon writes to it, and must not be kept waiting by a pipe.
  Result<Fd> open_trace() const {
    if (trace_file_.empty()) return Fd();
    Fd file(open(trace_file_.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC | O_NONBLOCK, 0666));
    if (!file) return fail_errno("--trace: cannot write {}", trace_file_);
    return file;
  }

  Result<> lend_card(ipc::Channel& loan, Qemu& qemu, const Fd& trace) const {
    const Fd proxy = std::move(qemu.socket(GuestSocket::kProxy));
    const Fd qtest = std::move(qemu.socket(GuestSocket::kQtest));
    std::vector descriptors{proxy.get(), qtest.get()};
    if (trace) descriptors.push_back(trace.get());
    TRY(loan.call(ipc::Op::kLendCard, ipc::text_bytes(node_), {}, descriptors));
    return {};
  }

  Result<> lend_port(ipc::Channel& loan, Qemu& qemu) const {
    const Fd frames = std::move(qemu.socket(GuestSocket::kFrames));
    const auto answer =
        TRY(loan.call(ipc::Op::kLendPort, ipc::text_bytes(node_), {}, std::array{frames.get()}));
    std::string_view settings = answer.text();
    const std::string_view mac = take_until(settings, " ");
    qemu.replace_card({std::string(mac), std::string(settings)});
    return {};
  }

  FabricOptions fabric_options_;
  GuestJob job_;
  std::string node_;
  std::string trace_file_;
  bool show_console_ = false;
};

}  // namespace

std::unique_ptr<Command> make_vm_command() { return std::make_unique<VmCommand>(); }

}  // namespace uhca::cli
