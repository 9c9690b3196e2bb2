// A job's directory, through which `uhca mpirun` instructs its helpers.
//
// The MPI launcher believes that it reaches each host by a remote shell. The helpers are the uhca
// command under three other names:
//
//   uhca mpirun -> keeper -> launcher -> agent -> the launcher's daemon -> rank -> the program
//
// The keeper ends whatever the launcher leaves. The agent is the remote shell, and moves to a host.
// The rank helper takes the program's words from the directory, so that the launcher never reads
// one of them as its own.
#pragma once

#include <string>
#include <vector>

#include "base/result.h"

namespace uhca::cli {

class MpiJob {
 public:
  static constexpr std::string_view kKeeper = "uhca-mpi-keeper";
  static constexpr std::string_view kAgent = "uhca-mpi-agent";
  static constexpr std::string_view kRank = "uhca-mpi-rank";

  // The helpers find the directory in this variable.
  static constexpr const char* kVariable = "UHCA_MPI_JOB";

  // Makes the directory in $TMPDIR. `hosts` has a GUID for each rank.
  static Result<MpiJob> create(const std::vector<std::string>& hosts,
                               const std::vector<std::string>& program);
  static Result<MpiJob> from_environment();

  // Returns the launcher's name for a rank's host. It is a loopback address, so that the launcher
  // neither asks a name server about it nor takes it for an address of its own. Nothing is sent to
  // it.
  static std::string alias_of(size_t rank);

  const std::string& directory() const { return directory_; }
  // Returns the path of a helper, or of the directory in which the launcher's daemon on the host
  // with that alias keeps its files.
  std::string path_of(std::string_view name) const;

  Result<std::string> host_with_alias(std::string_view alias) const;
  Result<std::vector<std::string>> program() const;
  // Returns TMPDIR as `uhca mpirun` had it, which is empty if it was not set.
  Result<std::string> temporary_directory() const;

  void remove() const;

 private:
  explicit MpiJob(std::string directory) : directory_(std::move(directory)) {}
  Result<> fill(const std::vector<std::string>& hosts,
                const std::vector<std::string>& program) const;
  Result<> write_words(std::string_view name, const std::vector<std::string>& words) const;
  Result<std::vector<std::string>> read_words(std::string_view name) const;

  std::string directory_;
};

}  // namespace uhca::cli
