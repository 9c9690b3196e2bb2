#include "cli/mpi/job.h"

#include <sys/stat.h>

#include <filesystem>

#include "base/text.h"
#include "daemon/server/runtime_directory.h"

namespace uhca::cli {
namespace {

constexpr std::string_view kPrefix = "/uhca-mpi-";
constexpr std::string_view kHostsName = "hosts";
constexpr std::string_view kProgramName = "program";
constexpr std::string_view kTemporaryName = "tmpdir";

// The launchers split paths at spaces and colons, and put them in shell commands unquoted.
bool suits_launchers(std::string_view path) {
  return path.starts_with('/') && std::ranges::all_of(path, [](unsigned char c) {
           return std::isalnum(c) != 0 || std::string_view("/._-").contains(static_cast<char>(c));
         });
}

std::string given_temporary_directory() {
  const char* value = std::getenv("TMPDIR");
  return value != nullptr ? value : "";
}

}  // namespace

Result<MpiJob> MpiJob::create(const std::vector<std::string>& hosts,
                              const std::vector<std::string>& program) {
  const std::string given = given_temporary_directory();
  std::string path = fmt::format("{}{}XXXXXX", suits_launchers(given) ? given : "/tmp", kPrefix);
  if (mkdtemp(path.data()) == nullptr) return daemon::fail_to_make(path);
  MpiJob job(std::move(path));
  const auto filled = job.fill(hosts, program);
  if (filled) return job;
  job.remove();
  return Failure(filled.error());
}

Result<MpiJob> MpiJob::from_environment() {
  const char* path = std::getenv(kVariable);
  if (path == nullptr || !std::string_view(path).contains(kPrefix))
    return fail(EINVAL, "this is a helper that only `uhca mpirun` can run");
  return MpiJob(path);
}

std::string MpiJob::alias_of(size_t rank) {
  return fmt::format("127.19.{}.{}", (rank + 1) / 256, (rank + 1) % 256);
}

std::string MpiJob::path_of(std::string_view name) const {
  return fmt::format("{}/{}", directory_, name);
}

Result<std::string> MpiJob::host_with_alias(std::string_view alias) const {
  const auto hosts = TRY(read_words(kHostsName));
  for (size_t rank = 0; rank < hosts.size(); ++rank) {
    if (alias_of(rank) == alias) return hosts[rank];
  }
  return fail(EINVAL, "the launcher asks for the host {}, but `uhca mpirun` chooses the hosts",
              alias);
}

Result<std::vector<std::string>> MpiJob::program() const { return read_words(kProgramName); }

Result<std::string> MpiJob::temporary_directory() const {
  return TRY(read_words(kTemporaryName)).front();
}

void MpiJob::remove() const {
  std::error_code ignored;
  std::filesystem::remove_all(directory_, ignored);
}

// The helpers are links, which work even where nothing in TMPDIR may be executed.
Result<> MpiJob::fill(const std::vector<std::string>& hosts,
                      const std::vector<std::string>& program) const {
  std::error_code error;
  const auto command = std::filesystem::read_symlink("/proc/self/exe", error);
  if (error) return fail(error.value(), "cannot find the uhca command's own path");
  for (const std::string_view helper : {kKeeper, kAgent, kRank}) {
    const std::string path = path_of(helper);
    if (symlink(command.c_str(), path.c_str()) != 0) return daemon::fail_to_make(path);
  }
  for (size_t rank = 0; rank < hosts.size(); ++rank) {
    const std::string path = path_of(alias_of(rank));
    if (mkdir(path.c_str(), 0700) != 0) return daemon::fail_to_make(path);
  }
  TRY(write_words(kHostsName, hosts));
  TRY(write_words(kTemporaryName, {given_temporary_directory()}));
  return write_words(kProgramName, program);
}

// A zero byte ends each word.
Result<> MpiJob::write_words(std::string_view name, const std::vector<std::string>& words) const {
  std::string text;
  for (const std::string& word : words) text.append(word).push_back('\0');
  const std::string path = path_of(name);
  const Fd file(open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
  if (!file || write(file.get(), text.data(), text.size()) != std::ssize(text))
    return daemon::fail_to_make(path);
  return {};
}

// Returns at least one word.
Result<std::vector<std::string>> MpiJob::read_words(std::string_view name) const {
  const std::string text = TRY(read_text_file(path_of(name)));
  if (text.empty()) return fail(EINVAL, "{} is empty", path_of(name));
  std::vector<std::string> words;
  for (std::string_view rest = text; !rest.empty();)
    words.emplace_back(take_until(rest, std::string_view("\0", 1)));
  return words;
}

}  // namespace uhca::cli
