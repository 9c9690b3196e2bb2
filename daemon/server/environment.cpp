#include "daemon/server/environment.h"

#include <unistd.h>

#include <array>
#include <climits>
#include <cstdlib>

#include "base/text.h"
#include "daemon/server/runtime_directory.h"
#include "ipc/protocol.h"

namespace uhca::daemon {
namespace {

// Both are below the library directory. libibverbs appends its own suffix to the provider's name.
constexpr std::string_view kShimPath = "shim/libuhca-shim.so";
constexpr std::string_view kProviderStem = "libuhca";

// Puts `ours` first in a list of paths, in place of any other that ends in `ending`.
Variable with_first(const char* name, std::string_view separators, const std::string& ours,
                    std::string_view ending) {
  const char* current = std::getenv(name);
  Variable variable{name, ours};
  for (std::string_view rest = current != nullptr ? current : ""; !rest.empty();) {
    const std::string_view item = take_until(rest, separators);
    if (!item.empty() && !item.ends_with(ending)) variable.value += fmt::format(":{}", item);
  }
  return variable;
}

}  // namespace

Result<std::string> library_directory() {
  std::array<char, PATH_MAX> resolved{};
  if (realpath("/proc/self/exe", resolved.data()) == nullptr) {
    return fail_errno("cannot find the uhca command's own path");
  }
  const std::string_view command = resolved.data();
  const std::string home(command.substr(0, command.rfind('/')));
  for (const char* relative : {".", UHCA_LIBRARIES_FROM_COMMAND}) {
    const std::string directory = fmt::format("{}/{}", home, relative);
    if (access(fmt::format("{}/{}", directory, kShimPath).c_str(), R_OK) == 0 &&
        realpath(directory.c_str(), resolved.data()) != nullptr) {
      return resolved.data();
    }
  }
  return fail(ENOENT, "cannot find {} in {} or {}/{}: build or install all of uhca", kShimPath,
              home, home, UHCA_LIBRARIES_FROM_COMMAND);
}

Result<std::vector<Variable>> node_environment(const std::string& runtime_directory, u32 node) {
  std::string libraries = TRY(library_directory());
  // LD_PRELOAD and RDMAV_DRIVERS cannot quote a separator, so we reach such a path by a link.
  constexpr std::string_view kSeparators = " :;";
  if (libraries.find_first_of(kSeparators) != std::string::npos) {
    const std::string link = runtime_directory + "/" + kLibraryLinkName;
    if (link.find_first_of(kSeparators) != std::string::npos ||
        (symlink(libraries.c_str(), link.c_str()) != 0 && errno != EEXIST)) {
      return fail(EINVAL, "LD_PRELOAD cannot name {}: move it to a path with no space or colon",
                  libraries);
    }
    libraries = link;
  }
  // A build tree has the provider in a folder of its own.
  const char* folder = access((libraries + "/provider").c_str(), F_OK) == 0 ? "provider/" : "";
  std::vector variables{
      Variable{ipc::kFabricVariable, runtime_directory},
      Variable{ipc::kNodeVariable, std::to_string(node)},
      with_first("LD_PRELOAD", " :", fmt::format("{}/{}", libraries, kShimPath), kShimPath),
      with_first("RDMAV_DRIVERS", ":;", fmt::format("{}/{}{}", libraries, folder, kProviderStem),
                 kProviderStem),
  };
  // A namespace that this process is in belongs to the node that it is leaving.
  if (std::getenv(ipc::kNamespaceVariable) != nullptr)
    variables.push_back({ipc::kNamespaceVariable, ""});
  return variables;
}

void apply(const std::vector<Variable>& variables) {
  for (const auto& [name, value] : variables) setenv(name.c_str(), value.c_str(), 1);
}

}  // namespace uhca::daemon
