#include "daemon/sysfs/live_tree.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <algorithm>
#include <climits>

#include "daemon/server/runtime_directory.h"
#include "ipc/protocol.h"

namespace uhca::daemon {
namespace {

namespace fs = std::filesystem;

constexpr const char* kLiveName = "live";
constexpr std::string_view kDevicesPrefix = "class/infiniband/";
constexpr Duration kLeaseRetry = 1s;

fs::path shims_sys() { return fs::path(ipc::kShimDirectoryName) / "sys"; }

Result<> point_sys_at(const fs::path& node_directory, const fs::path& target) {
  const fs::path draft = node_directory / "new-link";
  const fs::path link = node_directory / ipc::kSysLinkName;
  if (symlink(target.c_str(), draft.c_str()) != 0 || rename(draft.c_str(), link.c_str()) != 0)
    return fail_to_make(link);
  return {};
}

// The tables change only with an event, upon which the daemon rewrites them in any case.
bool holds_changing_files(const fs::path& below) {
  const std::string name = below.filename();
  return below == "class" || below == "class/infiniband" ||
         below.parent_path() == "class/infiniband" || name == "ports" ||
         below.parent_path().filename() == "ports" || name.ends_with("counters");
}

}  // namespace

Result<> LiveTree::link_to_shims_tree(const std::string& node_directory) {
  if (mkdir(node_directory.c_str(), 0755) != 0 && errno != EEXIST)
    return fail_to_make(node_directory);
  return point_sys_at(node_directory, shims_sys());
}

void LiveTree::withdraw_link(const std::string& node_directory) {
  unlink((fs::path(node_directory) / ipc::kSysLinkName).c_str());
}

Result<std::unique_ptr<LiveTree>> LiveTree::create(EventLoop& loop,
                                                   const std::string& node_directory, Need need,
                                                   Read read) {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  const rlim_t share = limit.rlim_cur / (need == Need::kAskedFor ? 2 : 16);
  std::unique_ptr<LiveTree> tree(new LiveTree(loop, node_directory, std::move(read)));
  tree->leases_ = TRY(FileLeases::share(loop));
  TRY(tree->mirror({}, std::min<rlim_t>(share, INT_MAX)));
  TRY(point_sys_at(node_directory, kLiveName));
  return tree;
}

LiveTree::~LiveTree() {
  std::error_code ignored;
  fs::remove_all(directory_ / kLiveName, ignored);
  (void)point_sys_at(directory_, shims_sys());
  for (const auto& [name, file] : files_) leases_->release(file.leased);
}

// A file that never changes is a hard link, which holds wherever a container mounts the tree.
Result<> LiveTree::mirror(const Path& below, int highest_descriptor) {
  const Path ours = directory_ / kLiveName / below;
  if (mkdir(ours.c_str(), 0755) != 0) return fail_to_make(ours);
  std::error_code error;
  for (fs::directory_iterator entry(directory_ / shims_sys() / below, error), end; entry != end;
       entry.increment(error)) {
    const Path name = entry->path().filename();
    const Path path = ours / name;
    if (holds_changing_files(below / name)) {
      TRY(mirror(below / name, highest_descriptor));
    } else if (!entry->is_regular_file(error)) {
      if (symlink(entry->path().lexically_relative(ours).c_str(), path.c_str()) != 0)
        return fail_to_make(path);
    } else if (name != "node_desc" && !below.native().contains("/ports/")) {
      if (link(entry->path().c_str(), path.c_str()) != 0) return fail_to_make(path);
    } else {
      const std::string file = (below / name).native().substr(kDevicesPrefix.size());
      files_[file].leased = TRY(make_leased(path, file));
      if (files_[file].leased.get() > highest_descriptor) {
        return fail(
            EMFILE,
            "the daemon has too few descriptors: raise `ulimit -Hn`, and start the fabric again");
      }
    }
  }
  if (error) return fail(error.value(), "cannot list {}: {}", below.native(), error.message());
  return {};
}

Result<Fd> LiveTree::make_leased(const Path& path, const std::string& file) {
  Fd leased(open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644));
  if (!leased) return fail_to_make(path);
  TRY(leases_->take(leased, [this, file] { serve(file); }));
  return leased;
}

// The value is read after the new file is in place, so it is newer than every open of the old one.
void LiveTree::serve(const std::string& file) {
  File& entry = files_.at(file);
  const Path draft = directory_ / "draft";
  const Path path = directory_ / kLiveName / kDevicesPrefix / file;
  Fd next = make_leased(draft, file).value_or(Fd());
  const bool replaced = next && rename(draft.c_str(), path.c_str()) == 0;

  const std::string text = read_(file);
  if (pwrite(entry.leased.get(), text.data(), text.size(), 0) == std::ssize(text)) {
    [[maybe_unused]] const int cut = ftruncate(entry.leased.get(), std::ssize(text));
  }
  leases_->release(entry.leased);
  if (replaced) {
    entry.leased = std::move(next);
    return;
  }
  // The daemon is short of descriptors or inodes. Until that is over, the old file must do.
  leases_->release(next);
  unlink(draft.c_str());
  entry.retry = loop_.after(kLeaseRetry, [this, file] { serve(file); });
}

}  // namespace uhca::daemon
