#include <sys/wait.h>

#include "cli/fabric_handle.h"
#include "cli/program.h"

namespace uhca::cli {
namespace {

// False at the end of the explanations: an empty message, or the daemon's end.
bool print_explanation(ipc::Channel& channel) {
  const auto message = channel.receive();
  if (!message || message->body.empty()) return false;
  report(message->text());
  return true;
}

class RunCommand final : public Command {
 public:
  RunCommand()
      : Command("run", "Run a program on a node of the running fabric, or of a private one") {}

  void declare(Parser& parser) override {
    parser.option("--node", "NAME", node_, "The host to run on; by default the first");
    fabric_options_.declare(parser);
    parser.option("--capture", "FILE", capture_file_, "Write every packet to a pcap file");
    parser.flag("--explain", explain_, "Print the cause of each refused verb and error completion");
    parser.program(program_);
  }

  Result<int> run() override { return pass_on(TRY(run_on_fabric())); }

 private:
  // Returns waitpid's status, with a private fabric gone.
  Result<int> run_on_fabric() {
    const auto fabric = TRY(FabricHandle::join_or_start(fabric_options_));
    const auto environment = TRY(fabric->environment(node_));
    std::optional<ipc::Channel> capture;
    if (!capture_file_.empty()) capture = TRY(fabric->capture(capture_file_, false));
    TRY(fabric->await_active());
    if (!fabric->started_here() && !capture && !explain_) become(program_, environment);

    const int status =
        TRY(explain_ ? run_explained(*fabric, environment) : supervise(program_, environment));
    if (capture) {
      const auto ended = capture->call(ipc::Op::kCapture);
      if (!ended) report(fmt::format("{} is incomplete: {}", capture_file_, ended.error().message));
      if (!ended && status == 0) return W_EXITCODE(kFailureStatus, 0);
    }
    return status;
  }

  Result<int> run_explained(const FabricHandle& fabric,
                            const std::vector<daemon::Variable>& environment) {
    ipc::Channel channel = TRY(fabric.connect());
    TRY(channel.call(ipc::Op::kWatchExplanations));
    const auto print = [&channel] { return print_explanation(channel); };
    const int status = TRY(supervise(program_, environment, {channel.fd(), print}));
    if (ipc::send_within(channel.fd(), {{ipc::Op::kWatchExplanations}}, 0) == 0) {
      while (print()) {
      }
    }
    return status;
  }

  FabricOptions fabric_options_;
  std::string node_;
  std::string capture_file_;
  bool explain_ = false;
  std::vector<std::string> program_;
};

}  // namespace

std::unique_ptr<Command> make_run_command() { return std::make_unique<RunCommand>(); }

}  // namespace uhca::cli
