#include "cli/sm_config.h"

#include <sys/mman.h>

#include <filesystem>
#include <set>

#include "base/text.h"
#include "base/text_file.h"
#include "cli/program.h"
#include "daemon/fabric/opensm.h"

namespace uhca::cli {
namespace {

// The daemon decides how OpenSM runs, and where it writes.
constexpr std::array<std::string_view, 9> kDaemonsSettings{
    "daemon",         "console",        "console_port",       "log_file",   "log_max_size",
    "dump_files_dir", "accum_log_file", "event_db_dump_file", "sm_inactive"};

struct InputFile {
  std::string_view setting;
  std::string_view usual_name;  // OpenSM looks for this name by default, and does without it.
};

constexpr std::array<InputFile, 17> kInputFiles{{
    {"partition_config_file", "partitions.conf"},
    {"qos_policy_file", "qos-policy.conf"},
    {"prefix_routes_file", "prefix-routes.conf"},
    {"per_module_logging_file", "per-module-logging.conf"},
    {"torus_config", "torus-2QoS.conf"},
    {"port_prof_ignore_file"},
    {"hop_weights_file"},
    {"port_search_ordering_file"},
    {"lid_matrix_dump_file"},
    {"lfts_file"},
    {"root_guid_file"},
    {"cn_guid_file"},
    {"io_guid_file"},
    {"ids_guid_file"},
    {"guid_routing_order_file"},
    {"sa_db_file"},
    {"node_name_map_name"},
}};

struct SmSetting {
  std::string_view name;
  std::string_view value;
};

SmSetting setting_on(std::string_view line) {
  line = trimmed(line.substr(0, line.find('#')));
  const std::string_view name = take_until(line, " \t");
  line = trimmed(line);
  if (line.size() > 1 && line.front() == line.back() && (line[0] == '"' || line[0] == '\''))
    line = line.substr(1, line.size() - 2);
  return {name, line};
}

// Asks the installed OpenSM, because each version has its own settings.
Result<std::set<std::string, std::less<>>> known_sm_settings() {
  const std::string defaults = TRY(output_of(
      {TRY(daemon::find_opensm()), "--config", "/dev/null", "--create-config", "/dev/stdout"},
      10s));
  std::set<std::string, std::less<>> names;
  for (std::string_view rest = defaults; !rest.empty();)
    names.emplace(setting_on(take_until(rest, "\n")).name);
  return names;
}

// OpenSM says what it thinks of each value as it reads them, and goes on with its defaults.
Result<> pass_on_complaints(const std::string& settings, const std::string& file,
                            const SmConfigUse& use) {
  const Fd copy(memfd_create("opensm.conf", 0));
  if (!copy || write(copy.get(), settings.data(), settings.size()) != std::ssize(settings))
    return fail_errno("cannot check {}", file);
  const std::string said =
      TRY(output_of({TRY(daemon::find_opensm()), "--config",
                     fmt::format("/proc/self/fd/{}", copy.get()), "--create-config", "/dev/null"},
                    10s));
  for (std::string_view rest = said; !rest.empty();) {
    const std::string_view line = trimmed(take_until(rest, "\n"));
    if (line.starts_with("-E-") || line.starts_with("Invalid"))
      use.warn(fmt::format("{}: OpenSM says: {}", file, line));
  }
  return {};
}

// OpenSM logs at this level which engine has routed.
std::string with_info_level(std::string_view log_flags) {
  constexpr unsigned long kInfo = 0x02;
  const std::string text(log_flags);
  char* end = nullptr;
  const unsigned long flags = std::strtoul(text.c_str(), &end, 0);
  return *end == 0 ? fmt::format("{:#x}", flags | kInfo) : text;
}

// An engine's last words come just before OpenSM's note that it has failed.
std::string_view routing_failure_in(std::string_view log, std::string_view engine) {
  const size_t failed = log.rfind(fmt::format(" {}: cannot build", engine));
  if (failed == std::string::npos) return "it has no such engine";
  log = log.substr(0, log.rfind('\n', failed));
  return trimmed(log.substr(log.rfind("-> ") + 2));
}

// A site's files are often copied from /etc/opensm into one folder, so we look there second.
std::optional<std::string> locate_input(const std::filesystem::path& named,
                                        const std::filesystem::path& config) {
  const auto folder = config.parent_path();
  for (const auto& path : {named, folder / named, folder / named.filename()}) {
    std::error_code error;
    if (access(path.c_str(), R_OK) == 0) return std::filesystem::absolute(path, error).string();
  }
  return std::nullopt;
}

// Says why OpenSM does not get a setting that a user may be counting on.
std::optional<std::string_view> reason_to_ignore(const SmSetting& setting, const SmConfigUse& use) {
  const auto [name, value] = setting;
  if (name == "event_plugin_name" && value != "(null)") return "uhca loads no plug-in";
  if (use.keeps_lids &&
      ((name == "lmc" && value != "0") || (name == "reassign_lids" && value == "TRUE")))
    return "--keep-lids takes the LIDs and the LMC from the dump";
  return std::nullopt;
}

}  // namespace

Result<std::string> read_sm_config(const std::string& file, const SmConfigUse& use) {
  const std::string text = TRY(read_users_file(file));
  const auto known = TRY(known_sm_settings());
  std::string settings;
  std::vector<std::string> unknown;
  std::string_view rest = text;
  for (size_t line = 1; !rest.empty(); ++line) {
    const auto [name, value] = setting_on(take_until(rest, "\n"));
    const auto place = [&] { return fmt::format("{}:{}", file, line); };
    if (name.empty() || std::ranges::count(kDaemonsSettings, name) != 0) continue;
    if (name == "guid" && !use.real_cards) continue;
    const auto* const input = std::ranges::find(kInputFiles, name, &InputFile::setting);
    if (!known.contains(name)) {
      unknown.push_back(fmt::format("{}: this OpenSM has no setting {:.60}", place(), name));
    } else if (value.empty()) {
      return fail(EINVAL, "{}: {} needs a value", place(), name);
    } else if (const auto reason = reason_to_ignore({name, value}, use)) {
      use.warn(fmt::format("{}: {} is ignored, because {}", place(), name, *reason));
    } else if (name == "log_flags") {
      settings += fmt::format("{} {}\n", name, with_info_level(value));
    } else if (input == kInputFiles.end() || value == "(null)") {
      settings += fmt::format("{} {}\n", name, value);
    } else if (const auto path = locate_input(value, file)) {
      if (path->find_first_of("#\n") != std::string::npos)
        return fail(EINVAL, "{}: OpenSM cannot read a path with # in it: move {}", place(), *path);
      settings += fmt::format("{} {}\n", name, *path);
    } else if (value != fmt::format("/etc/opensm/{}", input->usual_name)) {
      use.warn(fmt::format("{}: OpenSM runs without {} {}, which is neither there nor beside {}",
                           place(), name, value, file));
    }
  }
  if (!unknown.empty()) {
    use.warn(unknown[0] + ", so it is ignored" +
             (unknown.size() > 1 ? fmt::format(", with {} more", unknown.size() - 1) : ""));
  }
  TRY(pass_on_complaints(settings, file, use));
  // find_routing_fallback() needs the log to be up to date.
  return settings + "force_log_flush TRUE\n";
}

std::optional<std::string> find_routing_fallback(const std::string& settings,
                                                 const std::string& log_file) {
  std::string_view wanted;
  for (std::string_view rest = settings; !rest.empty();) {
    auto [name, value] = setting_on(take_until(rest, "\n"));
    if (name == "routing_engine") wanted = take_until(value, ", \t");
  }
  if (wanted.empty() || wanted == "(null)") return std::nullopt;
  const std::string log = read_text_file(log_file).value_or("");
  const size_t end = log.rfind(" tables configured on all switches");
  if (end == std::string::npos) return std::nullopt;
  const size_t start = log.rfind(' ', end - 1) + 1;
  const std::string used = log.substr(start, end - start);
  if (used == wanted) return std::nullopt;
  return fmt::format("OpenSM could not route with {}, and used {}: {}", wanted, used,
                     routing_failure_in(log, wanted));
}

Result<> check_routed(const std::string& log_file) {
  if (!read_text_file(log_file).value_or("").contains("No routing engine able to")) return {};
  return fail(EINVAL,
              "OpenSM's routing_engine cannot route this fabric, and no_fallback forbids another: "
              "leave that out of --sm-config, and OpenSM's log will say why");
}

}  // namespace uhca::cli
