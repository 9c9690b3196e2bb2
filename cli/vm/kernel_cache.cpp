#include "cli/vm/kernel_cache.h"

#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <filesystem>

#include "cli/program.h"

namespace uhca::cli {
namespace {

constexpr std::string_view kPrepareScript =
#include "cli/vm/prepare_guest.sh.inc"
    ;

Result<std::string> make_cache_directory() {
  constexpr std::array<std::array<const char*, 2>, 3> kPlaces{{{"UHCA_GUEST_CACHE", ""},
                                                               {"XDG_CACHE_HOME", "/uhca/guest"},
                                                               {"HOME", "/.cache/uhca/guest"}}};
  for (const auto& [variable, below] : kPlaces) {
    const char* base = std::getenv(variable);
    if (base == nullptr || *base == '\0') continue;
    std::string cache = std::string(base) + below;
    std::error_code error;
    std::filesystem::create_directories(cache, error);
    if (error) return fail(error.value(), "cannot keep kernels in {}: {}", cache, error.message());
    return cache;
  }
  return fail(ENOENT, "there is no home to keep the guest's kernel in: set UHCA_GUEST_CACHE");
}

struct KernelSource {
  std::string package;   // a name, or an absolute path
  std::string revision;  // changes when a file is replaced
};

Result<KernelSource> find_source(const std::string& package) {
  if (package.contains('/') || package.ends_with(".deb")) {
    std::error_code error;
    const std::string path = std::filesystem::canonical(package, error);
    struct stat file{};
    if (error || stat(path.c_str(), &file) != 0 || !S_ISREG(file.st_mode)) {
      return fail(ENOENT, "cannot read the kernel package {}: {}", package,
                  error ? error.message() : "it is not a file");
    }
    return KernelSource{path, fmt::format("{} {}", file.st_size, file.st_mtime)};
  }
  if (!package.starts_with("linux-") ||
      package.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789+-.") != std::string::npos) {
    return fail(EINVAL,
                "'{}' is neither a kernel package's name, such as linux-image-amd64, nor the path "
                "of a .deb",
                package);
  }
  return KernelSource{package, {}};
}

// The name covers the script, so that no uhca takes a kernel that another version prepared with
// other modules.
std::string entry_name(const KernelSource& source) {
  const size_t digest = std::hash<std::string>{}(
      fmt::format("{}\n{}\n{}", source.package, source.revision, kPrepareScript));
  return fmt::format("{}-{:016x}", source.package.substr(source.package.rfind('/') + 1), digest);
}

}  // namespace

Result<std::string> cached_kernel(std::string package) {
  if (package.empty()) {
    const char* chosen = std::getenv("UHCA_KERNEL_PACKAGE");
    package = chosen != nullptr && *chosen != '\0' ? chosen : "linux-image-amd64";
  }
  const std::string cache = TRY(make_cache_directory());
  const KernelSource source = TRY(find_source(package));
  const std::string entry = entry_name(source);
  std::string directory = cache + "/" + entry;
  if (access((directory + "/base.cpio").c_str(), R_OK) == 0) return directory;
  const std::vector<std::string> prepare{
      "sh", "-c", std::string(kPrepareScript), "prepare_guest", cache, entry, source.package};
  if (TRY(supervise(prepare, {})) != 0) {
    return fail(ENOENT, "the guest's kernel could not be prepared in {}", cache);
  }
  return directory;
}

}  // namespace uhca::cli
