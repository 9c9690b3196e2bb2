#include "cli/fabric_handle.h"
#include "cli/health/umad_port.h"
#include "cli/health/verdict.h"
#include "cli/report/fetch.h"
#include "cli/report/json.h"
#include "cli/report/output.h"
#include "mad/sweep/sweep.h"

namespace uhca::cli {
namespace {

constexpr int kTroubleStatus = 1;

// Reads a decimal number, or a hexadecimal one after 0x.
Result<u64> read_whole_number(const char* option, std::string_view text, u64 least, u64 most) {
  const bool is_hexadecimal = text.starts_with("0x");
  u64 value = 0;
  const auto [end, error] = std::from_chars(text.begin() + (is_hexadecimal ? 2 : 0), text.end(),
                                            value, is_hexadecimal ? 16 : 10);
  if (error == std::errc{} && end == text.end() && value >= least && value <= most) return value;
  return fail(EINVAL, "{} {}: give a whole number from {} to {}", option, printable(text), least,
              most);
}

// Counts from 0. A port whose cable is pulled still has its peer, so that its trouble is not
// hidden.
u32 first_cabled_port(const std::vector<status::Port>& ports) {
  const auto found = std::ranges::find_if(
      ports, [](const status::Port& port) { return port.peer || !port.down(); });
  return found != ports.end() ? static_cast<u32>(found - ports.begin()) : 0;
}

class HealthCommand final : public Command {
 public:
  HealthCommand()
      : Command("health", "Sweep the subnet by MADs for heat, dead fans, supplies and nodes") {}

  void declare(Parser& parser) override {
    parser.option("--node", "NAME", node_, "The host to sweep from; by default the first");
    parser.option("--port", "N", port_,
                  "Which of its ports, over all its cards; by default the first with a cable");
    parser.flag("--all", all_, "Show every node's readings");
    parser.flag("--json", json_, "Print everything as JSON");
    parser.choice("--source", {"any", "registers", "baseboard"}, source_,
                  "What to ask; by default the registers, or else the baseboard agent");
    parser.option("--m-key", "KEY", mkey_, "The subnet's M_Key");
    parser.option("--b-key", "KEY", bkey_, "The baseboard agents' B_Key");
    parser.option("--window", "N", window_, "How many requests are in flight; 16 by default");
    parser.option("--timeout", "MS", timeout_,
                  "How long each of a request's three tries waits; 1000 by default");
    parser.option("--deadline", "SECONDS", deadline_,
                  "How long the whole sweep may take; 300 by default");
  }

  Result<int> run() override {
    const mad::health::Options options = TRY(read_options());
    const auto fabric = TRY(FabricHandle::join());
    const u32 node = TRY(fabric->place(node_)).node;
    const status::Report report = TRY(fetch_report(*fabric, Detail::kWithoutClients));
    if (report.is_ethernet()) {
      return fail(EOPNOTSUPP,
                  "health sweeps a subnet by InfiniBand's MADs, and this fabric is Ethernet: see "
                  "`uhca status`");
    }
    const u32 unit = port_.empty() ? first_cabled_port(report.nodes.at(node).ports)
                                   : TRY(read_whole_number("--port", port_, 1, 255)) - 1;
    const auto loop = TRY(EventLoop::create());
    auto opened = open_umad_port(*loop, TRY(fabric->connect()), {node, unit});
    // The daemon's own message counts ports from 0, as the umad files do.
    if (!opened && unit != 0 && opened.error().code == ENODEV)
      return fail(ENODEV, "--port {}: the host has no such port that works: see `uhca status`",
                  unit + 1);
    const auto port = TRY(std::move(opened));
    const Verdict verdict = judge(TRY(mad::health::sweep(*loop, *port, options)));
    if (!write_whole(stdout, json_ ? to_json(verdict) : render_verdict(verdict, all_)))
      return fail_errno("cannot write the report");
    return verdict.healthy ? 0 : kTroubleStatus;
  }

 private:
  Result<mad::health::Options> read_options() const {
    using enum mad::health::Source;
    mad::health::Options options;
    if (source_ != "any") options.source = source_ == "registers" ? kRegisters : kBaseboard;
    options.mkey = TRY(read_whole_number("--m-key", mkey_, 0, UINT64_MAX));
    options.bkey = TRY(read_whole_number("--b-key", bkey_, 0, UINT64_MAX));
    // The responses must fit in the receive queue of QP0.
    options.window = TRY(read_whole_number("--window", window_, 1, 128));
    options.timeout = 1ms * TRY(read_whole_number("--timeout", timeout_, 1, 60'000));
    options.deadline = 1s * TRY(read_whole_number("--deadline", deadline_, 1, 86'400));
    return options;
  }

  std::string node_;
  std::string port_;
  bool all_ = false;
  bool json_ = false;
  std::string source_ = "any";
  std::string mkey_ = "0";
  std::string bkey_ = "0";
  std::string window_ = std::to_string(mad::health::Options{}.window);
  std::string timeout_ = std::to_string(mad::health::Options{}.timeout / 1ms);
  std::string deadline_ = std::to_string(mad::health::Options{}.deadline / 1s);
};

}  // namespace

std::unique_ptr<Command> make_health_command() { return std::make_unique<HealthCommand>(); }

}  // namespace uhca::cli
