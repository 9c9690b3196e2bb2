// uhca selftest: brings a device up in this process, exercises it in loopback, and writes a report.
#include <sys/utsname.h>

#include <cstdio>

#include "cli/command.h"
#include "cli/hardware/loopback.h"
#include "device/hca.h"
#include "hw/command.h"
#include "hw/trace/decode.h"
#include "hw/vfio/vfio.h"
#include "software/backend.h"

namespace uhca::cli {
namespace {

// Written line by line, so that it is of use even if the card takes the machine down.
class SelftestReport {
 public:
  Result<> open(const std::string& path) {
    file_.reset(std::fopen(path.c_str(), "we"));
    if (!file_) return fail_errno("cannot write the report {}", path);
    return {};
  }

  void record(const std::string& line) {
    if (std::fputs((line + "\n").c_str(), file_.get()) < 0 || std::fflush(file_.get()) != 0) {
      written_ = fail_errno("cannot write the report");
    }
  }

  void announce(const std::string& line) {
    std::puts(line.c_str());
    std::fflush(stdout);
    record("# " + line);
  }

  bool step(std::string_view name, const Result<>& outcome) {
    announce(outcome ? fmt::format("ok    {}", name)
                     : fmt::format("FAIL  {}: {}", name, outcome.error().message));
    passed_ = passed_ && outcome;
    return outcome.has_value();
  }

  bool passed() const { return passed_; }
  const Result<>& written() const { return written_; }

 private:
  std::unique_ptr<FILE, int (*)(FILE*)> file_{nullptr, std::fclose};
  Result<> written_;
  bool passed_ = true;
};

class Selftest {
 public:
  Selftest(EventLoop& loop, SelftestReport& report) : loop_(loop), report_(report) {}

  void run(const std::string& address, const software::Plan& plan) {
    if (!report_.step("bring-up", bring_up(address, plan))) return;
    report_.step("queries", describe());
    for (u8 port = 1; port <= hca_->port_count(); ++port) exercise(port);
    report_.step("health", hca_->device().health());
    hca_.reset();
    report_.step("teardown",
                 disabled_ ? Result<>() : fail(EIO, "the device had to be reset; see the trace"));
  }

 private:
  Result<std::unique_ptr<hw::OwnerBus>> open_software_card(const software::Plan& plan) {
    backend_ = TRY(plan(loop_, {}));
    if (!backend_->is_ethernet()) TRY(backend_->manage_statically());
    card_ =
        TRY(backend_->make_card(TRY(backend_->find_node("")), 0, [this](std::string_view cause) {
          report_.record(fmt::format("# {}", cause));
        }));
    return card_->open_bus();
  }

  Result<> bring_up(const std::string& address, const software::Plan& plan) {
    auto bus = TRY(address.empty() ? open_software_card(plan) : hw::open_vfio(address));
    const hw::PciIdentity& identity = bus->identity();
    report_.announce(fmt::format("{} {}: {:04x}:{:04x}, revision {}",
                                 address.empty() ? "the software card of" : "the card at",
                                 identity.address, identity.vendor, identity.device,
                                 identity.revision));
    const auto explain = [this](std::string_view cause, pid_t /*client*/) {
      report_.record(fmt::format("# {}", cause));
    };
    const auto trace = [this](ConstBytes in, ConstBytes out) {
      report_.record(hw::decode_command(in, out));
      disabled_ = hw::opcode_of(in) == hw::Opcode::kDisableHca && hw::check_reply(in, out);
    };
    hca_ = TRY(device::Hca::open(loop_, std::move(bus), "uhca0", explain, {.trace = trace}));
    return {};
  }

  Result<> describe() {
    hw::Device& device = hca_->device();
    const hw::DeviceInfo& info = device.info();
    report_.record("# capabilities:" + hw::decode_capabilities(info.general_caps));
    const Result<double> celsius = device.temperature();  // a virtual function has no sensor
    report_.announce(fmt::format("firmware {}.{}.{} on board {}, GUID {:#018x}, {} pages lent, {}",
                                 info.firmware_major, info.firmware_minor, info.firmware_patch,
                                 info.board_id.data(), raw(info.node_guid), device.firmware_pages(),
                                 celsius ? fmt::format("{} C", *celsius) : "no temperature"));
    for (u8 port = 1; port <= info.port_count; ++port) {
      const ibv_port_attr link = TRY(await_link(port));
      const std::string address =
          info.is_ethernet() ? "MAC " + ib::to_string(info.mac) : fmt::format("LID {}", link.lid);
      report_.announce(fmt::format("port {}: state {}, {}, {}", port, raw(link.state), address,
                                   device::describe_link_rate(hca_->device(), port, link)));
    }
    return {};
  }

  // After a reset, a real link trains again and then waits for the subnet manager's next sweep.
  Result<ibv_port_attr> await_link(u8 port) {
    for (const auto deadline = Clock::now() + 40s;; loop_.run_once(100ms)) {
      const ibv_port_attr link = TRY(device::query_port(hca_->device(), port));
      if (link.state == IBV_PORT_ACTIVE || Clock::now() > deadline) return link;
    }
  }

  void exercise(u8 port) {
    using Check = std::pair<const char*, Result<> (Loopback::*)()>;
    constexpr std::array kChecks{
        Check{"SEND", &Loopback::send},
        Check{"RDMA WRITE", &Loopback::write},
        Check{"RDMA READ", &Loopback::read},
        Check{"atomics", &Loopback::atomics},
        Check{"completion interrupt", &Loopback::interrupt},
        Check{"a bad key is refused", &Loopback::refuse_bad_key},
    };
    Loopback loopback(loop_, hca_->host());
    if (!report_.step(fmt::format("connect on port {}", port), loopback.connect(port))) return;
    for (const auto& [name, check] : kChecks) report_.step(name, (loopback.*check)());
  }

  EventLoop& loop_;
  SelftestReport& report_;
  bool disabled_ = false;
  std::unique_ptr<software::Backend> backend_;
  std::unique_ptr<software::Card> card_;
  std::unique_ptr<device::Hca> hca_;
};

class SelftestCommand final : public Command {
 public:
  SelftestCommand() : Command("selftest", "Exercise a device in loopback, and write a report") {}

  void declare(Parser& parser) override {
    parser.option("--vfio", "BDF", address_, "Test this card in place of the software one");
    parser.option("--quirks", "LIST", quirks_,
                  "Choose the kind of software card, or make it awkward");
    parser.option("--report", "FILE", report_path_, "Where the results and the command trace go");
  }

  Result<int> run() override {
    if (!address_.empty() && !quirks_.empty()) {
      return fail(EINVAL, "--quirks is for the software card, so it does not go with --vfio");
    }
    const auto plan = address_.empty() ? TRY(software::make_plan({.quirks = quirks_})) : nullptr;
    const auto loop = TRY(EventLoop::create());
    SelftestReport report;
    TRY(report.open(report_path_));
    utsname system{};
    uname(&system);
    report.announce(
        fmt::format("uhca {} on Linux {} {}", UHCA_VERSION, system.release, system.machine));
    Selftest(*loop, report).run(address_, plan);
    report.announce(fmt::format("{}; the report is in {}", report.passed() ? "passed" : "failed",
                                report_path_));
    TRY(report.written());
    return report.passed() ? 0 : 1;
  }

 private:
  std::string address_;
  std::string quirks_;
  std::string report_path_ = "uhca-selftest.txt";
};

}  // namespace

std::unique_ptr<Command> make_selftest_command() { return std::make_unique<SelftestCommand>(); }

}  // namespace uhca::cli
