#include "base/text.h"
#include "cli/executable.h"
#include "cli/mpi/launch.h"
#include "cli/program.h"
#include "cli/progress_line.h"
#include "cli/report/fetch.h"
#include "cli/run/run_options.h"
#include "cli/run/static_program.h"

namespace uhca::cli {
namespace {

// A software fabric serves about a thousand processes, of which its daemon and OpenSM are two.
constexpr u32 kMostRanks = 1000;

// A two-level fat tree of P-port switches has P * P / 2 hosts.
std::string smallest_fat_tree(u32 hosts) {
  u32 ports = 4;
  while (ports * ports / 2 < hosts) ports += 2;
  return fmt::format("fat-tree:{},2", ports);
}

// A fabric, with the GUIDs of the hosts on which a rank can run.
struct Cluster {
  static Result<Cluster> of(std::unique_ptr<FabricHandle> fabric) {
    const status::Report report = TRY(fetch_report(*fabric));
    // The subnet manager of a new fabric has yet to make the ports active.
    const auto is_usable = [is_new = fabric->started_here()](const status::Port& port) {
      return is_new ? port.peer.has_value() : port.active();
    };
    Cluster cluster{std::move(fabric)};
    for (const status::Node& node : report.nodes) {
      if (report.software && node.kind == "host" && !node.aggregates && !node.elsewhere &&
          std::ranges::any_of(node.ports, is_usable)) {
        cluster.hosts.push_back(node.guid);
      }
    }
    return cluster;
  }

  std::unique_ptr<FabricHandle> fabric;
  std::vector<std::string> hosts;
};

// A host that cannot run a program is refused here, and not in the depths of the launcher. Notes
// what kind of network the hosts have.
Result<> place_all(const FabricHandle& fabric, std::span<const std::string> hosts,
                   MpiLaunch& launch) {
  const ProgressLine line(fabric.start_time(), "starting the hosts");
  for (size_t i = 0; i < hosts.size(); ++i) {
    line.show(fmt::format("starting host {} of {}", i + 1, hosts.size()));
    const FabricHandle::Placement placement = TRY(fabric.place(hosts[i]));
    launch.has_namespaces = placement.has_namespaces;
    launch.is_ethernet = placement.is_ethernet;
  }
  return {};
}

class MpirunCommand final : public Command {
 public:
  MpirunCommand() : Command("mpirun", "Run an MPI job with one rank on each host") {}

  void declare(Parser& parser) override {
    parser.option("-n,--np", "N", ranks_, "The number of ranks; -np is the same");
    parser.option("--launcher", "MPIRUN", launcher_,
                  "Open MPI's or MPICH's launcher; by default that of the program's MPI");
    parser.list("--launcher-arg", "WORD", launcher_options_,
                "Pass a word to the launcher; repeat it for each word");
    fabric_options_.declare(parser);
    run_options_.declare(parser);
    parser.program(program_);
  }

  Result<int> run() override {
    if (ranks_.empty()) return fail(EINVAL, "mpirun needs the number of ranks, as in -np 4");
    const u32 ranks = parse_number<u32>(ranks_).value_or(0);
    if (ranks == 0 || ranks > kMostRanks)
      return fail(EINVAL, "-np {}: give a number of ranks from 1 to {}", ranks_, kMostRanks);
    // The attempt fails as it would in each rank, and says why once.
    if (!find_executable(program_[0])) become(program_, {});
    const MpiLauncher launcher = TRY(launcher_.empty() ? MpiLauncher::for_program(program_[0])
                                                       : MpiLauncher::named(launcher_));
    return pass_on(TRY(run_job(launcher, ranks)));
  }

 private:
  // Returns waitpid's status, with a private fabric gone.
  Result<int> run_job(const MpiLauncher& launcher, u32 ranks) const {
    auto [fabric, hosts] = TRY(find_cluster(ranks));
    hosts.resize(ranks);
    MpiLaunch launch{launcher, launcher_options_, ranks};
    TRY(place_all(*fabric, hosts, launch));
    launch.is_strict =
        TRY(run_options_.strictness(TRY(fabric->place(hosts[0])).strict)).has_value();
    if (!launch.has_namespaces) warn_if_static(*fabric, program_[0]);

    const MpiJob job = TRY(MpiJob::create(hosts, program_));
    daemon::apply({{MpiJob::kVariable, job.directory()}});
    std::vector words = launch.prepare(job);
    words.insert(words.begin(), job.path_of(MpiJob::kKeeper));
    const auto status = run_options_.run(*fabric, hosts[0], words, RunOptions::Parent::kStays);
    job.remove();
    return status;
  }

  Result<Cluster> find_cluster(u32 ranks) const {
    if (auto running = TRY(FabricHandle::join_if_suitable(fabric_options_))) {
      Cluster cluster = TRY(Cluster::of(std::move(running)));
      if (cluster.hosts.size() >= ranks) return cluster;
      report(fmt::format(
          "-np {} needs as many active software hosts, and the running fabric has {}, so the job "
          "gets a private one",
          ranks, cluster.hosts.size()));
    }
    FabricOptions options = fabric_options_;
    if (options.topology.empty()) options.topology = smallest_fat_tree(ranks);
    Cluster cluster =
        TRY(Cluster::of(TRY(FabricHandle::start(options, FabricHandle::Lifetime::kPrivate))));
    if (cluster.hosts.size() >= ranks) return cluster;
    return fail(EINVAL,
                "-np {} needs as many hosts, and {} has {} with a cable: leave out --topology, or "
                "give {}",
                ranks, options.topology, cluster.hosts.size(), smallest_fat_tree(ranks));
  }

  std::string ranks_;
  std::string launcher_;
  std::vector<std::string> launcher_options_;
  FabricOptions fabric_options_;
  RunOptions run_options_;
  std::vector<std::string> program_;
};

}  // namespace

std::unique_ptr<Command> make_mpirun_command() { return std::make_unique<MpirunCommand>(); }

}  // namespace uhca::cli
