// These are the helpers of `uhca mpirun`, which cli/mpi/job.h describes.
#include <fmt/format.h>
#include <pwd.h>

#include "cli/fabric_handle.h"
#include "cli/mpi/job.h"
#include "cli/mpi/keeper.h"
#include "cli/program.h"

namespace uhca::cli {
namespace {

using Words = std::vector<std::string>;

// The agent leaves its host's alias here for the rank helper.
constexpr const char* kHostVariable = "UHCA_MPI_HOST";

Result<int> become_on(const std::string& host, const Words& program) {
  const auto fabric = TRY(FabricHandle::join());
  auto placement = TRY(fabric->place(host));
  TRY(fabric->enter(placement));
  become(program, placement.environment);
}

// Open MPI writes its command for the user's login shell, and only the C shells need their own.
std::string remote_shell() {
  const passwd* user = getpwuid(getuid());
  const bool is_csh = user != nullptr && std::string_view(user->pw_shell).ends_with("csh");
  return is_csh ? user->pw_shell : "/bin/sh";
}

// Takes a host and the words of a shell command, as rsh does.
Result<int> act_as_agent(const MpiJob& job, const Words& words) {
  if (words.size() < 2) return fail(EINVAL, "{} needs a host and a command", MpiJob::kAgent);
  const std::string host = TRY(job.host_with_alias(words[0]));
  // Open MPI's daemons would overwrite each other's files, since their hosts may have one name.
  daemon::apply({{kHostVariable, words[0]}, {"TMPDIR", job.path_of(words[0])}});
  const std::string command = fmt::format("{}", fmt::join(words.begin() + 1, words.end(), " "));
  return become_on(host, {remote_shell(), "-c", command});
}

// A rank that Open MPI has started with no agent goes to the host of its number.
std::string own_alias() {
  if (const char* alias = std::getenv(kHostVariable)) return alias;
  const char* rank = std::getenv("OMPI_COMM_WORLD_RANK");
  return rank != nullptr ? MpiJob::alias_of(std::strtoul(rank, nullptr, 10)) : "localhost";
}

// MPICH gives a rank the launcher's environment, which names the first host, so the rank is placed
// again.
Result<int> act_as_rank(const MpiJob& job) {
  const std::string host = TRY(job.host_with_alias(own_alias()));
  for (const char* name : {kHostVariable, MpiJob::kVariable, "TMPDIR"}) unsetenv(name);
  if (const std::string given = TRY(job.temporary_directory()); !given.empty())
    daemon::apply({{"TMPDIR", given}});
  return become_on(host, TRY(job.program()));
}

Result<int> act_as(std::string_view helper, const Words& words) {
  const MpiJob job = TRY(MpiJob::from_environment());
  if (helper == MpiJob::kKeeper) return keep(job, words);
  return helper == MpiJob::kAgent ? act_as_agent(job, words) : act_as_rank(job);
}

}  // namespace

std::optional<Result<int>> run_mpi_helper(std::span<char*> arguments) {
  const std::string_view path = arguments.empty() ? "" : arguments[0];
  const std::string_view name = path.substr(path.rfind('/') + 1);
  if (name != MpiJob::kKeeper && name != MpiJob::kAgent && name != MpiJob::kRank)
    return std::nullopt;
  return act_as(name, {arguments.begin() + 1, arguments.end()});
}

}  // namespace uhca::cli
