// up, down and env: a fabric that stands in the background.
#include "cli/fabric_handle.h"
#include "cli/program.h"

namespace uhca::cli {
namespace {

class UpCommand final : public Command {
 public:
  UpCommand() : Command("up", "Keep a fabric, or real cards, running in the background") {}

  void declare(Parser& parser) override {
    options_.declare(parser);
    options_.strict.declare(parser);
    parser.list("--vfio", "BDF", options_.cards, "Drive these cards, which are bound to vfio-pci");
    parser.option("--local", "NODES", options_.local,
                  "Run only these nodes here, as in 'leaf0,host[0-3]'");
    parser.option("--dpdk", "DEVICE", options_.dpdk,
                  "Reach the other nodes, or a real Ethernet, through this DPDK port");
    parser.option("--dpdk-mtu", "BYTES", options_.dpdk_mtu,
                  "That port's MTU; by default --mtu, or 1500");
    parser.option("--dpdk-eal", "ARGS", options_.dpdk_eal,
                  "DPDK's own arguments for memory and buses");
    parser.option("--capture", "FILE", capture_file_, "Write every packet to a pcap file");
  }

  Result<int> run() override {
    const auto fabric = TRY(FabricHandle::start(options_, FabricHandle::Lifetime::kStanding));
    if (options_.namespaces) TRY(fabric->place(""));  // This shows at once if they are forbidden.
    if (!capture_file_.empty()) TRY(fabric->capture(capture_file_, true));
    TRY(fabric->await_active());
    fabric->keep();
    report(fmt::format("up in {}; use `uhca run -- CMD` or `eval \"$(uhca env)\"`",
                       fabric->directory()));
    return 0;
  }

 private:
  FabricOptions options_;
  std::string capture_file_;
};

class DownCommand final : public Command {
 public:
  DownCommand() : Command("down", "Stop what `uhca up` started") {}

  Result<int> run() override {
    const auto fabric = FabricHandle::join();
    if (!fabric && fabric.error().code == ENOENT) return clear_remains();
    if (!fabric) return Failure(fabric.error());
    ipc::Channel channel = TRY((*fabric)->connect());
    TRY(channel.call(ipc::Op::kShutdown));
    ipc::Incoming nothing;
    if (ipc::receive_within(channel.fd(), nothing, ipc::kReplyTimeoutMs) != ECONNRESET) {
      return fail(ETIMEDOUT, "the daemon did not stop in time");
    }
    return 0;
  }

 private:
  static Result<int> clear_remains() {
    const std::string path = daemon::standing_directory();
    if (access((path + "/" + daemon::kLogName).c_str(), F_OK) != 0) {
      report("no fabric is up");
      return 0;
    }
    TRY(daemon::RuntimeDirectory::claim(path, std::nullopt)).remove();
    report(fmt::format("the daemon had died; removed {}", path));
    return 0;
  }
};

class EnvCommand final : public Command {
 public:
  EnvCommand() : Command("env", "Print the variables that put a shell or a service on a node") {}

  void declare(Parser& parser) override {
    parser.option("--node", "NAME", node_, "The host; by default the first");
    parser.flag("--plain", plain_, "Print NAME=value lines, for systemd or a container");
    parser.flag("--sysfs", sysfs_,
                "Print only the path of the node's /sys, for programs with no shim");
  }

  Result<int> run() override {
    if (sysfs_) return print_sys_path();
    auto [environment, strict, index, has_namespaces, is_ethernet] =
        TRY(TRY(FabricHandle::join())->place(node_));
    if (has_namespaces) {
      report(
          "variables cannot move a program into the host's namespaces, so its TCP will not cross "
          "the fabric: `uhca run -- $SHELL` can");
    }
    add_variables(strict, environment);
    for (const auto& [name, value] : environment) {
      fmt::print("{}{}={}\n", plain_ ? "" : "export ", name,
                 plain_ ? value : quoted_for_shell(value));
    }
    if (std::fflush(stdout) != 0) return fail_errno("cannot write the variables");
    return 0;
  }

 private:
  Result<int> print_sys_path() const {
    const auto fabric = TRY(FabricHandle::join());
    fmt::print("{}\n", TRY(fabric->live_sys_path(TRY(fabric->place(node_)).node)));
    if (std::fflush(stdout) != 0) return fail_errno("cannot write the path");
    return 0;
  }

  std::string node_;
  bool plain_ = false;
  bool sysfs_ = false;
};

}  // namespace

std::unique_ptr<Command> make_up_command() { return std::make_unique<UpCommand>(); }
std::unique_ptr<Command> make_down_command() { return std::make_unique<DownCommand>(); }
std::unique_ptr<Command> make_env_command() { return std::make_unique<EnvCommand>(); }

}  // namespace uhca::cli
