#include "cli/fabric_handle.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <csignal>
#include <thread>

#include "base/child.h"
#include "base/text.h"
#include "cli/progress_line.h"
#include "cli/sm_config.h"
#include "daemon/fabric/opensm_home.h"
#include "daemon/launch.h"
#include "daemon/netns/entry.h"

namespace uhca::cli {
namespace {

constexpr Duration kStopPatience = 30s;
constexpr Duration kStallPatience = 60s;  // and as long again for each thousand nodes

Result<daemon::Options> resolve_with_progress(const FabricOptions& options,
                                              Clock::time_point start) {
  // The warnings wait until the progress line has gone.
  std::vector<std::string> warnings;
  auto resolved = [&] {
    const ProgressLine line(start, "reading the topology");
    return options.resolve([&warnings](std::string_view text) { warnings.emplace_back(text); });
  }();
  for (const std::string& warning : warnings) report(printable(warning));
  return resolved;
}

const char* first_task(const daemon::Options& options) {
  if (!options.cards.empty()) return "starting the cards";
  return options.manager == daemon::SubnetManager::kStatic ? "building and routing the fabric"
                                                           : "building the fabric";
}

bool is_placed() { return std::getenv(ipc::kFabricVariable) != nullptr; }

}  // namespace

Result<std::unique_ptr<FabricHandle>> FabricHandle::join() {
  std::unique_ptr<FabricHandle> fabric(new FabricHandle(daemon::standing_directory()));
  // Anyone can make a directory in /tmp. Another user's fabric is joined only by naming it.
  struct stat status{};
  const bool foreign =
      !is_placed() && lstat(fabric->path_.c_str(), &status) == 0 && status.st_uid != geteuid();
  if (!foreign) {
    const auto channel = fabric->connect();
    if (channel) return fabric;
    if (channel.error().code == EACCES) {
      return fail(EACCES,
                  "the fabric in {} belongs to another user, who can admit you with --group",
                  fabric->path_);
    }
    if (channel.error().code != ENOENT && channel.error().code != ECONNREFUSED) {
      return Failure(channel.error());
    }
  }
  return fail(ENOENT, "no fabric is up in {}: start one with `uhca up`", fabric->path_);
}

Result<std::unique_ptr<FabricHandle>> FabricHandle::start(const FabricOptions& options,
                                                          Lifetime lifetime) {
  using daemon::RuntimeDirectory;
  const auto started = Clock::now();
  daemon::Options resolved = TRY(resolve_with_progress(options, started));
  const bool is_private = lifetime == Lifetime::kPrivate;
  Pipe lifeline = is_private ? TRY(Pipe::create()) : Pipe{};
  auto directory =
      TRY(is_private ? RuntimeDirectory::create_private(resolved.group)
                     : RuntimeDirectory::claim(daemon::standing_directory(), resolved.group));
  std::unique_ptr<FabricHandle> fabric(new FabricHandle(directory.path()));
  fabric->owned_ = std::move(directory);
  fabric->lifeline_ = std::move(lifeline.writer);
  fabric->opensm_settings_ = resolved.opensm_settings;
  fabric->started_ = started;
  const ProgressLine line(started, first_task(resolved));
  fabric->daemon_ =
      TRY(daemon::launch(std::move(resolved), *fabric->owned_, std::move(lifeline.reader)));
  return fabric;
}

Result<std::unique_ptr<FabricHandle>> FabricHandle::join_if_suitable(const FabricOptions& options) {
  auto running = join();
  if (!options.any_given() && (running || running.error().code != ENOENT)) return running;
  if (running && options == FabricOptions{.namespaces = true} &&
      TRY((*running)->has_namespaces())) {
    return running;
  }
  if (running) report("these options describe a new fabric, so the running one is not joined");
  return nullptr;
}

Result<std::unique_ptr<FabricHandle>> FabricHandle::join_or_start(const FabricOptions& options) {
  if (auto running = TRY(join_if_suitable(options))) return running;
  return start(options, Lifetime::kPrivate);
}

FabricHandle::~FabricHandle() {
  if (!owned_) return;
  if (daemon_ != 0) {
    kill(daemon_, SIGTERM);
    kill(daemon_, SIGCONT);
    const int status = reap(daemon_, kStopPatience);
    if (status != 0) report("the daemon " + describe_exit(status));
  }
  owned_->remove();
}

Result<ipc::Channel> FabricHandle::connect() const {
  return ipc::Channel::connect(path_ + "/" + ipc::kSocketName);
}

Result<bool> FabricHandle::has_namespaces() const {
  const auto answer = TRY(connect()).call(ipc::Op::kOpenNamespaces);
  return answer.has_value();
}

Result<FabricHandle::Placement> FabricHandle::place(const std::string& node) const {
  const auto answer = TRY(TRY(connect()).call(ipc::Op::kPrepareNode, ipc::text_bytes(node)));
  const auto prepared = TRY(answer.as<ipc::PreparedNode>());
  return Placement{TRY(daemon::node_environment(path_, prepared.index)),
                   prepared.is_strict != 0 ? std::optional(prepared.strict) : std::nullopt,
                   prepared.index, prepared.has_namespaces != 0, prepared.is_ethernet != 0};
}

Result<> FabricHandle::enter(Placement& placement) const {
  if (!placement.has_namespaces) return {};
  auto answer = TRY(TRY(connect()).call(ipc::Op::kOpenNamespaces, bytes_of(placement.node)));
  daemon::HostNamespaces host;
  if (answer.descriptors.size() != host.files.size())
    return fail(EMFILE, "cannot receive the host's namespaces: raise `ulimit -n`");
  std::ranges::move(answer.descriptors, host.files.begin());
  TRY(daemon::enter(host, path_));
  placement.environment.push_back({ipc::kNamespaceVariable, "1"});
  return {};
}

Result<std::string> FabricHandle::live_sys_path(u32 node) const {
  TRY(TRY(connect()).call(ipc::Op::kKeepFilesCurrent, bytes_of(ipc::DeviceAddress{node})));
  return fmt::format("{}/{}{}/{}", path_, ipc::kNodeDirectoryPrefix, node, ipc::kSysLinkName);
}

Result<ipc::Channel> FabricHandle::capture(const std::string& file, bool lasting) const {
  const Fd output(open(file.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666));
  if (!output) return fail_errno("--capture: cannot write {}", file);
  ipc::Channel channel = TRY(connect());
  TRY(channel.call(ipc::Op::kCapture, bytes_of(u8{lasting}), {}, std::array{output.get()}));
  return channel;
}

std::vector<std::string> FabricHandle::configured_opensm_logs() const {
  std::vector<std::string> logs;
  while (!opensm_settings_.empty()) {
    std::string log = daemon::opensm_log(daemon::opensm_home(path_, logs.size()));
    if (access(log.c_str(), F_OK) != 0) break;
    logs.push_back(std::move(log));
  }
  return logs;
}

Result<> FabricHandle::await_active() const {
  if (!started_here()) return {};
  TRY(await_ports());
  for (const std::string& log : configured_opensm_logs()) {
    if (const auto fallback = find_routing_fallback(opensm_settings_, log))
      report(printable(*fallback));
  }
  return {};
}

Result<> FabricHandle::await_ports() const {
  ipc::Channel channel = TRY(connect());
  std::optional<ProgressLine> line;
  const auto start = Clock::now();
  auto last_change = start;
  for (u32 last_sum = 0;;) {
    const auto progress = TRY(TRY(channel.call(ipc::Op::kAwaitActive)).as<ipc::Progress>());
    if (progress.active_ports >= progress.expected_ports) return {};
    const std::string text =
        fmt::format("OpenSM has found {} nodes; {} of {} ports are active", progress.nodes_found,
                    progress.active_ports, progress.expected_ports);
    if (line) {
      line->show(text);
    } else {
      line.emplace(started_, text);
    }
    const auto now = Clock::now();
    const u32 sum = progress.active_ports + progress.nodes_found;
    if (std::exchange(last_sum, sum) != sum) last_change = now;
    if (now - last_change > 200ms && opensm_settings_.contains("no_fallback")) {
      for (const std::string& log : configured_opensm_logs()) TRY(check_routed(log));
    }
    if (now - last_change > kStallPatience * (1 + progress.nodes_found / 1000)) {
      return fail(ETIMEDOUT,
                  "OpenSM has stalled with {} of {} ports active: use --sm none and run it "
                  "yourself to see why",
                  progress.active_ports, progress.expected_ports);
    }
    // Counting a large fabric's ports is work for the daemon, so ask less often as time passes.
    std::this_thread::sleep_for(std::clamp<Duration>((now - start) / 20, 2ms, 250ms));
  }
}

}  // namespace uhca::cli
