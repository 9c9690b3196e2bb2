#include "cli/run/run_options.h"

#include <sys/wait.h>

#include "base/text.h"
#include "cli/run/explanations.h"
#include "cli/run/misuses.h"
#include "cli/run/static_program.h"
#include "cli/run/sys_mount.h"

namespace uhca::cli {
namespace {

Result<int> run_watched(const FabricHandle& fabric, const std::vector<std::string>& program,
                        std::vector<daemon::Variable> environment, bool explain,
                        const std::optional<ipc::StrictSettings>& strict) {
  std::optional<ExplanationWatch> explanations;
  std::optional<MisuseWatch> misuses;
  if (explain) explanations = TRY(ExplanationWatch::start(TRY(fabric.connect())));
  if (strict) misuses = TRY(MisuseWatch::start(TRY(fabric.connect()), environment));
  std::vector sidelines = explanations ? explanations->sidelines() : std::vector<Sideline>();
  if (misuses) sidelines.push_back(misuses->sideline());

  const int status = TRY(supervise(program, environment, sidelines));
  if (explanations) explanations->finish();
  const size_t found = misuses ? misuses->finish() : 0;
  if (found == 0 || status != 0) return status;
  report(fmt::format("exiting with {}: --strict={} has {} finding{}", kMisuseStatus, strict->seed,
                     found, found == 1 ? "" : "s"));
  return W_EXITCODE(kMisuseStatus, 0);
}

}  // namespace

void RunOptions::declare(Parser& parser) {
  parser.option("--capture", "FILE", capture_file, "Write every packet to a pcap file");
  parser.flag("--explain", explain, "Print the cause of each refused verb and error completion");
  strict.declare(parser);
}

Result<std::optional<ipc::StrictSettings>> RunOptions::strictness(
    const std::optional<ipc::StrictSettings>& of_fabric) const {
  const auto inherited = TRY(ipc::StrictSettings::from_environment());
  return strict.resolve(inherited ? inherited : of_fabric);
}

Result<int> RunOptions::run(const FabricHandle& fabric, const std::string& node,
                            const std::vector<std::string>& program, Parent parent) const {
  auto placement = TRY(fabric.place(node));
  std::vector<daemon::Variable>& environment = placement.environment;
  const auto settings = TRY(strictness(placement.strict));
  add_variables(settings, environment);
  if (is_routed) environment.push_back({ipc::kRoutedVariable, "1"});
  std::optional<ipc::Channel> capture;
  if (!capture_file.empty()) capture = TRY(fabric.capture(capture_file, false));
  TRY(fabric.await_active());
  TRY(fabric.enter(placement));
  if (mounts_sys) {
    TRY(mount_sys(fabric, placement.node));
  } else if (needs_sys_mount(program)) {
    if (const Result<> mounted = mount_sys(fabric, placement.node); !mounted) {
      report(printable(fmt::format("{} makes its own system calls, and will see no device: {}",
                                   program[0], mounted.error().message)));
    }
  }
  if (!placement.has_namespaces) warn_if_static(fabric, program[0]);
  if (parent == Parent::kMayGo && !fabric.started_here() && !capture && !explain && !settings)
    become(program, environment);

  const int status = TRY(run_watched(fabric, program, std::move(environment), explain, settings));
  if (capture) {
    const auto ended = capture->call(ipc::Op::kCapture);
    if (!ended) report(fmt::format("{} is incomplete: {}", capture_file, ended.error().message));
    if (!ended && status == 0) return W_EXITCODE(kFailureStatus, 0);
  }
  return status;
}

}  // namespace uhca::cli
