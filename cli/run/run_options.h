// Running a program on a node, with the options for watching it that `run` and `mpirun` share.
#pragma once

#include "cli/fabric_handle.h"

namespace uhca::cli {

struct RunOptions {
  enum class Parent : u8 {
    kMayGo,  // This process becomes the program if it has nothing to watch or to clear up.
    kStays,
  };

  std::string capture_file;
  bool explain = false;
  bool mounts_sys = false;  // Only `run` has this option and the next.
  bool is_routed = false;
  StrictOptions strict;

  void declare(Parser& parser);

  // `of_fabric` has the settings with which the fabric was started.
  Result<std::optional<ipc::StrictSettings>> strictness(
      const std::optional<ipc::StrictSettings>& of_fabric) const;

  // Returns waitpid's status. An empty `node` means the first.
  Result<int> run(const FabricHandle& fabric, const std::string& node,
                  const std::vector<std::string>& program, Parent parent) const;
};

}  // namespace uhca::cli
