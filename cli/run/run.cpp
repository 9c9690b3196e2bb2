#include "cli/program.h"
#include "cli/run/run_options.h"

namespace uhca::cli {
namespace {

class RunCommand final : public Command {
 public:
  RunCommand()
      : Command("run", "Run a program on a node of the running fabric, or of a private one") {}

  void declare(Parser& parser) override {
    parser.option("--node", "NAME", node_, "The host to run on; by default the first");
    fabric_options_.declare(parser);
    run_options_.declare(parser);
    parser.flag("--sysfs", run_options_.mounts_sys,
                "Mount /sys/class/infiniband, for programs that the shim cannot reach");
    parser.flag("--routed", run_options_.is_routed,
                "Send to GIDs of other subnets by a router, whatever LID the program names");
    parser.program(program_);
  }

  Result<int> run() override { return pass_on(TRY(run_on_fabric())); }

 private:
  // Returns waitpid's status, with a private fabric gone.
  Result<int> run_on_fabric() {
    const auto fabric = TRY(FabricHandle::join_or_start(fabric_options_));
    return run_options_.run(*fabric, node_, program_, RunOptions::Parent::kMayGo);
  }

  FabricOptions fabric_options_;
  RunOptions run_options_;
  std::string node_;
  std::vector<std::string> program_;
};

}  // namespace

std::unique_ptr<Command> make_run_command() { return std::make_unique<RunCommand>(); }

}  // namespace uhca::cli
