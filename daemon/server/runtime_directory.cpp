#include "daemon/server/runtime_directory.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <vector>

#include "ipc/protocol.h"

namespace uhca::daemon {
namespace {

constexpr std::string_view kPrivatePrefix = "uhca-run-";

// A socket's path has 107 bytes, of which the directory's own name and the socket's take some.
constexpr size_t kMaxParentLength = 80;

const char* absolute_path_in(const char* variable) {
  const char* value = secure_getenv(variable);
  return value != nullptr && value[0] == '/' ? value : nullptr;
}

std::vector<std::string> entries_of(int directory) {
  std::vector<std::string> names;
  dirent** list = nullptr;
  const int count = scandirat(directory, ".", &list, nullptr, nullptr);
  for (dirent* entry : std::span(list, std::max(count, 0))) {
    const std::string_view name = entry->d_name;
    if (name != "." && name != "..") names.emplace_back(name);
    std::free(entry);
  }
  std::free(list);
  return names;
}

// Removes a file or a whole tree, and follows no symbolic link.
void remove_entry(int parent, const std::string& name) {
  if (unlinkat(parent, name.c_str(), 0) == 0) return;
  const Fd directory(openat(parent, name.c_str(), O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
  if (!directory) return;
  for (const std::string& entry : entries_of(directory.get())) remove_entry(directory.get(), entry);
  unlinkat(parent, name.c_str(), AT_REMOVEDIR);
}

bool is_daemons_entry(std::string_view name) {
  const std::string_view node = ipc::kNodeDirectoryPrefix;
  return name == ipc::kSocketName || name == kLogName || name == kOpenSmDirectoryName ||
         name == kLibraryLinkName || name == kEtcDirectoryName ||
         (name.starts_with(node) && name.size() > node.size() &&
          name.find_first_not_of("0123456789", node.size()) == std::string_view::npos);
}

}  // namespace

std::string standing_directory() {
  if (const char* chosen = absolute_path_in(ipc::kFabricVariable)) return chosen;
  if (const char* runtime = absolute_path_in("XDG_RUNTIME_DIR")) {
    // After su, the variable may still name the other user's directory.
    struct stat status{};
    if (stat(runtime, &status) == 0 && status.st_uid == geteuid()) {
      return fmt::format("{}/uhca", runtime);
    }
  }
  return fmt::format("/tmp/uhca-{}", geteuid());
}

Failure fail_to_make(const std::string& path) {
  Error error = fail_errno("cannot make {}", path).error();
  if (error.code == ENOSPC || error.code == EDQUOT) {
    error.message += fmt::format(
        "; free some space or inodes there, or choose another place with TMPDIR ({} for `uhca up`)",
        ipc::kFabricVariable);
  }
  return Failure(std::move(error));
}

Result<RuntimeDirectory> RuntimeDirectory::take(const std::string& path) {
  Fd directory(open(path.c_str(), O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
  struct stat status{};
  if (!directory || fstat(directory.get(), &status) != 0) return fail_errno("cannot use {}", path);
  if (status.st_uid != geteuid()) return fail(EACCES, "{} belongs to another user", path);
  if (flock(directory.get(), LOCK_EX | LOCK_NB) != 0) {
    return fail(EBUSY, "a fabric is already up in {}: `uhca down` stops it", path);
  }
  // The last holder of the lock may have removed the directory meanwhile.
  struct stat named{};
  if (lstat(path.c_str(), &named) != 0 || named.st_ino != status.st_ino) {
    return fail(ENOENT, "{} was removed as it was being opened", path);
  }
  return RuntimeDirectory(path, std::move(directory));
}

Result<RuntimeDirectory> RuntimeDirectory::create_private(std::optional<gid_t> group) {
  const char* chosen = absolute_path_in("TMPDIR");
  const std::string parent =
      chosen != nullptr && std::string_view(chosen).size() <= kMaxParentLength ? chosen : "/tmp";

  for (const std::string& name :
       entries_of(Fd(open(parent.c_str(), O_DIRECTORY | O_CLOEXEC)).get())) {
    if (!name.starts_with(kPrivatePrefix)) continue;
    if (auto stale = take(fmt::format("{}/{}", parent, name))) stale->remove();
  }

  // Until we lock a new directory, another uhca may take it for a stale one and remove it.
  for (int attempt = 0;; ++attempt) {
    std::string path = fmt::format("{}/{}XXXXXX", parent, kPrivatePrefix);
    if (mkdtemp(path.data()) == nullptr) {
      return fail_errno("cannot make a directory in {} (TMPDIR chooses another place)", parent);
    }
    auto directory = take(path);
    if (directory) {
      const auto restricted = directory->restrict_to(group);
      if (restricted) return directory;
      directory->remove();
      return Failure(restricted.error());
    }
    if (attempt == 100) return directory;
  }
}

Result<RuntimeDirectory> RuntimeDirectory::claim(const std::string& path,
                                                 std::optional<gid_t> group) {
  if (mkdir(path.c_str(), 0700) != 0 && errno != EEXIST) return fail_to_make(path);
  RuntimeDirectory directory = TRY(take(path));
  TRY(directory.clear());
  TRY(directory.restrict_to(group));
  return directory;
}

// Removes nothing if any entry is not uhca's, because the user may have named the wrong directory.
Result<> RuntimeDirectory::clear() {
  const auto names = entries_of(lock_.get());
  for (const std::string& name : names) {
    if (!is_daemons_entry(name)) {
      return fail(ENOTEMPTY, "{} holds {}, which is not uhca's: set {} to a new directory", path_,
                  name, ipc::kFabricVariable);
    }
  }
  for (const std::string& name : names) remove_entry(lock_.get(), name);
  return {};
}

Result<> RuntimeDirectory::restrict_to(std::optional<gid_t> group) {
  if (group && fchown(lock_.get(), -1, *group) != 0) {
    return fail_errno("cannot give {} to group {}, of which you must be a member", path_, *group);
  }
  if (fchmod(lock_.get(), group ? 0750 : 0700) != 0) return fail_errno("cannot protect {}", path_);
  return {};
}

void RuntimeDirectory::remove() {
  struct stat status{};
  const bool present = fstat(lock_.get(), &status) == 0 && status.st_nlink > 0;
  if (present && clear()) rmdir(path_.c_str());
  lock_.reset();
}

}  // namespace uhca::daemon
