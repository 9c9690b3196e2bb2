#include <sys/wait.h>

#include "cli/fabric_handle.h"
#include "cli/run/explanations.h"
#include "cli/run/misuses.h"

namespace uhca::cli {
namespace {

class RunCommand final : public Command {
 public:
  RunCommand()
      : Command("run", "Run a program on a node of the running fabric, or of a private one") {}

  void declare(Parser& parser) override {
    parser.option("--node", "NAME", node_, "The host to run on; by default the first");
    fabric_options_.declare(parser);
    parser.option("--capture", "FILE", capture_file_, "Write every packet to a pcap file");
    parser.flag("--explain", explain_, "Print the cause of each refused verb and error completion");
    strict_options_.declare(parser);
    parser.program(program_);
  }

  Result<int> run() override { return pass_on(TRY(run_on_fabric())); }

 private:
  // Returns waitpid's status, with a private fabric gone.
  Result<int> run_on_fabric() {
    const auto inherited = TRY(ipc::StrictSettings::from_environment());
    const auto fabric = TRY(FabricHandle::join_or_start(fabric_options_));
    auto placement = TRY(fabric->place(node_));
    std::vector<daemon::Variable>& environment = placement.environment;
    const auto strict = TRY(strict_options_.resolve(inherited ? inherited : placement.strict));
    add_variables(strict, environment);
    std::optional<ipc::Channel> capture;
    if (!capture_file_.empty()) capture = TRY(fabric->capture(capture_file_, false));
    TRY(fabric->await_active());
    TRY(fabric->enter(placement));
    if (!fabric->started_here() && !capture && !explain_ && !strict) become(program_, environment);

    const int status = TRY(run_watched(*fabric, std::move(environment), strict));
    if (capture) {
      const auto ended = capture->call(ipc::Op::kCapture);
      if (!ended) report(fmt::format("{} is incomplete: {}", capture_file_, ended.error().message));
      if (!ended && status == 0) return W_EXITCODE(kFailureStatus, 0);
    }
    return status;
  }

  Result<int> run_watched(const FabricHandle& fabric, std::vector<daemon::Variable> environment,
                          const std::optional<ipc::StrictSettings>& strict) {
    std::optional<ExplanationWatch> explanations;
    std::optional<MisuseWatch> misuses;
    if (explain_) explanations = TRY(ExplanationWatch::start(TRY(fabric.connect())));
    if (strict) misuses = TRY(MisuseWatch::start(TRY(fabric.connect()), environment));
    std::vector sidelines = explanations ? explanations->sidelines() : std::vector<Sideline>();
    if (misuses) sidelines.push_back(misuses->sideline());

    const int status = TRY(supervise(program_, environment, sidelines));
    if (explanations) explanations->finish();
    const size_t found = misuses ? misuses->finish() : 0;
    if (found == 0 || status != 0) return status;
    report(fmt::format("exiting with {}: --strict={} has {} finding{}", kMisuseStatus, strict->seed,
                       found, found == 1 ? "" : "s"));
    return W_EXITCODE(kMisuseStatus, 0);
  }

  FabricOptions fabric_options_;
  StrictOptions strict_options_;
  std::string node_;
  std::string capture_file_;
  bool explain_ = false;
  std::vector<std::string> program_;
};

}  // namespace

std::unique_ptr<Command> make_run_command() { return std::make_unique<RunCommand>(); }

}  // namespace uhca::cli
