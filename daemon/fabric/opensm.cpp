#include "daemon/fabric/opensm.h"

#include <array>
#include <csignal>

#include "base/text.h"
#include "daemon/fabric/opensm_home.h"

namespace uhca::daemon {
namespace {

// The daemon gives up on an OpenSM that dies this many times in a row, this soon after its start.
constexpr int kMaxQuickDeaths = 3;
constexpr Duration kQuickDeath = 10s;
constexpr size_t kKeptOutput = 512;

// OpenSM takes its leave after it has said what went wrong.
std::string_view last_line(std::string_view text) {
  text = text.substr(0, text.rfind("Exiting SM"));
  text = text.substr(0, text.find_last_not_of(" \n") + 1);
  return text.substr(text.rfind('\n') + 1);
}

}  // namespace

Result<std::string> find_opensm() {
  const char* path = std::getenv("PATH");
  const std::string search =
      fmt::format("{}:/usr/local/sbin:/usr/sbin", path != nullptr ? path : "");
  for (std::string_view rest = search; !rest.empty();) {
    const std::string_view folder = take_until(rest, ":");
    std::string candidate = fmt::format("{}/opensm", folder);
    if (folder.starts_with('/') && access(candidate.c_str(), X_OK) == 0) return candidate;
  }
  return fail(ENOENT, "opensm is not installed: install it, or use --sm static");
}

Result<std::unique_ptr<OpenSm>> OpenSm::start(EventLoop& loop, const std::string& runtime_directory,
                                              size_t number, const software::ManagerPlace& place,
                                              const std::string& settings, Explain explain) {
  const std::string home = opensm_home(runtime_directory, number);
  std::unique_ptr<OpenSm> opensm(new OpenSm(loop, place, std::move(explain)));
  opensm->environment_ = TRY(node_environment(runtime_directory, place.node));
  opensm->environment_.push_back({"OSM_TMP_DIR", home});
  opensm->environment_.push_back({"OSM_CACHE_DIR", home});
  opensm->arguments_ = TRY(furnish_opensm_home(home, place, settings));
  opensm->arguments_.insert(opensm->arguments_.begin(), TRY(find_opensm()));
  TRY(opensm->spawn());
  return opensm;
}

// We kill OpenSM, because its orderly exit takes seconds and saves nothing that outlives the
// fabric.
OpenSm::~OpenSm() {
  if (pid_ != 0) reap(pid_, 0s);
}

Result<> OpenSm::spawn() {
  Pipe output = TRY(Pipe::create());
  const pid_t child = TRY(fork_dependent());
  if (child == 0) {
    dup2(output.writer.get(), STDOUT_FILENO);
    dup2(output.writer.get(), STDERR_FILENO);
    closefrom(STDERR_FILENO + 1);
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, nullptr);
    apply(environment_);
    dprintf(STDERR_FILENO, "%s\n", execute(arguments_).message.c_str());
    _exit(EXIT_FAILURE);
  }
  pid_ = child;
  started_ = Clock::now();
  last_words_.clear();
  output_ = std::move(output.reader);
  watch_ = TRY(loop_.watch(output_.get(), EPOLLIN, [this](u32) { read_output(); }));
  return {};
}

void OpenSm::read_output() {
  std::array<char, 4096> text;
  const ssize_t length = read(output_.get(), text.data(), text.size());
  if (length == 0) return exited();
  last_words_.append(text.data(), std::max<ssize_t>(length, 0));
  last_words_.erase(0, last_words_.size() - std::min(last_words_.size(), kKeptOutput));
}

void OpenSm::exited() {
  watch_.cancel();
  const std::string cause = fmt::format(
      "OpenSM {}: {}", describe_exit(reap(std::exchange(pid_, 0), 1s)), last_line(last_words_));
  explain_(cause);
  quick_deaths_ = Clock::now() - started_ < kQuickDeath ? quick_deaths_ + 1 : 0;
  if (quick_deaths_ == kMaxQuickDeaths) {
    health_ = fail(EIO, "{}", cause);
    return;
  }
  // The delay lets the daemon release the device files that the dead OpenSM held.
  watch_ = loop_.after(100ms, [this] { health_ = spawn(); });
}

}  // namespace uhca::daemon
