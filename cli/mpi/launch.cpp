#include "cli/mpi/launch.h"

#include <sched.h>

#include "daemon/server/environment.h"

namespace uhca::cli {
namespace {

using Words = std::vector<std::string>;

// Sets the variables that the user has not.
void suggest(const std::vector<daemon::Variable>& variables) {
  for (const auto& [name, value] : variables) setenv(name.c_str(), value.c_str(), 0);
}

bool outnumber_cpus(u32 ranks) {
  cpu_set_t cpus;
  return sched_getaffinity(0, sizeof cpus, &cpus) == 0 && std::cmp_greater(ranks, CPU_COUNT(&cpus));
}

std::string aliases(u32 ranks) {
  std::string list = MpiJob::alias_of(0);
  for (u32 rank = 1; rank < ranks; ++rank) list += "," + MpiJob::alias_of(rank);
  return list;
}

// A launcher talks to its daemons over this interface alone, so that nothing leaves the machine.
const char* control_interface(const MpiLaunch& launch) {
  if (!launch.has_namespaces) return "lo";
  return launch.is_ethernet ? "roce0" : "ib0";
}

Words prepare_mpich(const MpiLaunch& launch, const MpiJob& job) {
  return {"-rmk",           "user",
          "-launcher",      "rsh",
          "-launcher-exec", job.path_of(MpiJob::kAgent),
          "-iface",         control_interface(launch),
          "-hosts",         aliases(launch.ranks)};
}

Words prepare_open_mpi(const MpiLaunch& launch, const MpiJob& job) {
  const bool is_prrte = launch.launcher.kind == MpiLauncher::Kind::kPrrte;
  // The daemons of Open MPI 5 refuse a loopback interface, so its launcher then starts the ranks
  // itself, and takes them for neighbours.
  const bool has_daemons = !is_prrte || launch.has_namespaces;
  const std::string prefix = is_prrte ? "PRTE_MCA_" : "OMPI_MCA_";

  // Open MPI chooses UCX by itself only for the transports and devices of Mellanox's own provider.
  suggest({{"OMPI_MCA_pml", "ucx"},
           {"OMPI_MCA_osc", has_daemons ? "ucx,sm" : "ucx"},
           {"OMPI_MCA_btl", "self"},
           {"OMPI_MCA_pml_ucx_tls", "any"},
           {"OMPI_MCA_pml_ucx_devices", "any"},
           {"OMPI_ALLOW_RUN_AS_ROOT", "1"},
           {"OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1"}});
  // The UCX that comes with Open MPI 5 fences a small put by a READ. Only DEVX gives it a valid key
  // for that, and a strict process has no DEVX.
  if (is_prrte && launch.is_strict) suggest({{"UCX_FENCE_MODE", "weak"}});
  // Each daemon believes that it has a machine to itself. It would bind its rank to the first core,
  // and let it spin there.
  suggest({{prefix + (is_prrte ? "hwloc_default" : "hwloc_base") + "_binding_policy", "none"}});
  if (outnumber_cpus(launch.ranks)) suggest({{"OMPI_MCA_mpi_yield_when_idle", "1"}});

  // These decide where the ranks run, so they replace what the user has set for a real cluster.
  const std::string shell = is_prrte ? "ssh" : "rsh";
  const std::string interfaces = prefix + (is_prrte ? "prte_if_" : "oob_tcp_if_");
  const std::string plm = prefix + "plm_" + shell;
  unsetenv((interfaces + "exclude").c_str());
  daemon::apply({{prefix + "plm", shell},
                 {prefix + "ras", "^slurm,gridengine,lsf,pbs,tm"},
                 {plm + "_agent", job.path_of(MpiJob::kAgent)},
                 {plm + "_no_tree_spawn", "1"},
                 // The daemons inherit the user's variables, which need not pass through a shell.
                 {plm + "_pass_environ_mca_params", "0"},
                 {interfaces + "include", control_interface(launch)}});
  return {"--host",
          has_daemons ? aliases(launch.ranks) : fmt::format("localhost:{}", launch.ranks)};
}

}  // namespace

Words MpiLaunch::prepare(const MpiJob& job) const {
  suggest({{"UCX_TLS", "rc_verbs,ud_verbs,self"}});
  Words words = launcher.kind == MpiLauncher::Kind::kHydra ? prepare_mpich(*this, job)
                                                           : prepare_open_mpi(*this, job);
  words.insert(words.begin(), launcher.command);
  words.insert(words.end(), options.begin(), options.end());
  words.insert(words.end(), {"-np", std::to_string(ranks), job.path_of(MpiJob::kRank)});
  return words;
}

}  // namespace uhca::cli
