#include "cli/mpi/find_launcher.h"

#include <filesystem>

#include "base/text.h"
#include "cli/executable.h"
#include "cli/program.h"

namespace uhca::cli {
namespace {

constexpr Duration kAnswerPatience = 20s;

struct MpiLibrary {
  std::string path;
  bool is_mpich = false;
};

// The loader lists what it would load, with what the libraries need in turn, as lines of
// "NAME => PATH (ADDRESS)".
std::optional<MpiLibrary> linked_mpi(const std::string& program) {
  const auto executable = Executable::of(program);
  if (!executable || executable->loader.empty()) return std::nullopt;
  const std::string listing =
      output_of({executable->loader, "--list", executable->path}, kAnswerPatience).value_or("");
  for (std::string_view rest = listing; !rest.empty();) {
    std::string_view line = take_until(rest, "\t\n");
    const std::string_view name = take_until(line, " ");
    const bool is_mpich = name.starts_with("libmpich.so") || name == "libmpi.so.12";
    if (!is_mpich && !name.starts_with("libmpi.so")) continue;
    take_until(line, " ");
    return MpiLibrary{std::string(line.substr(0, line.rfind(" ("))), is_mpich};
  }
  return std::nullopt;
}

}  // namespace

Result<MpiLauncher> MpiLauncher::named(const std::string& command) {
  if (!find_executable(command)) {
    return fail(ENOENT,
                "cannot find the launcher {}: install Open MPI or MPICH, or give the path of its "
                "mpirun with --launcher",
                command);
  }
  const std::string version = TRY(output_of({command, "--version"}, kAnswerPatience));
  if (version.contains("HYDRA")) return MpiLauncher{command, Kind::kHydra};
  for (const std::string_view mark : {"(Open MPI) ", "(OpenRTE) "}) {
    const size_t place = version.find(mark);
    if (place == std::string::npos) continue;
    std::string_view number = std::string_view(version).substr(place + mark.size());
    const bool is_old = parse_number<u32>(take_until(number, ".")).value_or(0) < 5;
    return MpiLauncher{command, is_old ? Kind::kOrte : Kind::kPrrte};
  }
  return fail(EINVAL,
              "by its --version, {} is neither Open MPI's launcher nor MPICH's: name one of them "
              "with --launcher",
              command);
}

Result<MpiLauncher> MpiLauncher::for_program(const std::string& program) {
  const auto library = linked_mpi(program);
  if (!library) return named("mpirun");
  // An MPI with a prefix of its own has its launcher there. Debian's MPIs share /usr/bin, where a
  // suffix tells them apart.
  const std::string beside =
      std::filesystem::path(library->path + "/../../bin/mpirun").lexically_normal();
  const std::string suffixed = library->is_mpich ? "mpirun.mpich" : "mpirun.openmpi";
  for (const std::string& command : {beside, suffixed, std::string("mpirun")}) {
    auto launcher = named(command);
    if (launcher && (launcher->kind == Kind::kHydra) == library->is_mpich) return launcher;
  }
  return fail(ENOENT,
              "{} is linked with {} ({}), whose launcher is not on the PATH: give its path with "
              "--launcher",
              program, library->is_mpich ? "MPICH" : "Open MPI", library->path);
}

}  // namespace uhca::cli
