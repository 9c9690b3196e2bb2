#include "model/network/agents/baseboard_agent.h"

#include "model/network/agents/baseboard_commands.h"

namespace uhca::model {
namespace {

// A host's driver sends its agent's response, and needs this time to do so before the power goes.
constexpr Duration kPowerOrderDelay = 100ms;

bool is_baseboard_command(u32 attribute) {
  return attribute >= raw(ib::BaseboardAttribute::kWriteVpd) &&
         attribute <= raw(ib::BaseboardAttribute::kOem);
}

MadStatus serve_baseboard_class(Node& node, u8 port, bool set, Bytes data) {
  using Destination = ib::TrapDestination;
  if (set) {
    const ConstBytes wanted = Destination::InClassPortInfo::of(data);
    const u32 lid = Destination::Lid::get(wanted);
    if (lid >= ib::kUnicastLids || (lid != 0 && Destination::Qp::get(wanted) == 0))
      return MadStatus::kInvalid;
    BaseboardMemory& memory = node.edit_baseboard().memory;
    std::ranges::copy(wanted, memory.trap_destination.begin());
    memory.trap_port = node.end_number(port);
  }
  std::ranges::fill(data, 0);
  describe_class(data, ib::kSendsTraps | ib::kHasManagementBus);
  Destination::InClassPortInfo::set(data, node.baseboard().memory.trap_destination);
  return MadStatus::kOk;
}

MadStatus serve_bkey_info(Node& node, bool set, Bytes data) {
  using Info = ib::BkeyInfo;
  if (set) {
    BaseboardMemory& memory = node.edit_baseboard().memory;
    memory.bkey = Info::Bkey::get(data);
    memory.bkey_protected = Info::Protected::get(data) != 0;
    memory.bkey_lease_seconds = Info::LeasePeriod::get(data);
  }
  const BaseboardMemory& memory = node.baseboard().memory;
  std::ranges::fill(data, 0);
  Info::Bkey::set(data, memory.bkey);
  Info::Protected::set(data, memory.bkey_protected);
  Info::LeasePeriod::set(data, memory.bkey_lease_seconds);
  Info::Violations::set(data, memory.bkey_violations);
  return MadStatus::kOk;
}

}  // namespace

bool BaseboardAgent::answer(PortId entry, Bytes mad, const LocalMadOptions& options) {
  using Header = ib::MadHeader;
  const u32 method = Header::Method::get(mad);
  const BkeyCheck bkey = options.ignore_bkey ? BkeyCheck::kPassed : check_bkey(entry, mad, options);
  if (bkey == BkeyCheck::kFailed) return false;
  if (method == UMAD_METHOD_TRAP_REPRESS) {
    traps_.repress(entry, mad);
    return false;
  }

  Header::Status::set(mad, serve(entry, mad));
  if (bkey == BkeyCheck::kHideKey &&
      Header::Attribute::get(mad) == raw(ib::BaseboardAttribute::kBkeyInfo)) {
    ib::BkeyInfo::Bkey::set(ib::BaseboardMad::Data::of(mad), 0);
  }
  if (method == UMAD_METHOD_SEND) {
    Header::Modifier::set(mad, ib::BaseboardMad::kResponse);
  } else {
    Header::Method::set(
        mad, ib::is_get_or_set(mad) ? +UMAD_METHOD_GET_RESP : method | UMAD_METHOD_RESP_MASK);
  }
  review(entry.node);
  return true;
}

BaseboardAgent::BkeyCheck BaseboardAgent::check_bkey(PortId entry, ConstBytes mad,
                                                     const LocalMadOptions& options) {
  Node& node = subnet_[entry.node];
  if (node.baseboard().memory.bkey == 0) return BkeyCheck::kPassed;
  BaseboardMemory& memory = node.edit_baseboard().memory;
  // If the manager lets the lease period pass after a violation, anyone may read the key.
  if (memory.bkey_lease_end && Clock::now() >= *memory.bkey_lease_end)
    memory.bkey_protected = false;
  if (ib::BaseboardMad::Bkey::get(mad) == memory.bkey) {
    memory.bkey_lease_end.reset();
    return BkeyCheck::kPassed;
  }
  if (ib::MadHeader::Method::get(mad) == UMAD_METHOD_GET) {
    if (!memory.bkey_protected) return BkeyCheck::kPassed;
    // The standard lets every Get pass, but its commands are all Sends, which need the key.
    if (!is_baseboard_command(ib::MadHeader::Attribute::get(mad))) return BkeyCheck::kHideKey;
  }
  count_violation(memory.bkey_violations);
  if (!memory.bkey_lease_end && memory.bkey_lease_seconds != 0)
    memory.bkey_lease_end = Clock::now() + std::chrono::seconds(memory.bkey_lease_seconds);
  traps_.bad_bkey(entry.node, mad, options);
  return BkeyCheck::kFailed;
}

MadStatus BaseboardAgent::serve(PortId entry, Bytes mad) {
  using enum ib::BaseboardAttribute;
  using Header = ib::MadHeader;
  const u32 method = Header::Method::get(mad);
  const auto attribute = static_cast<ib::BaseboardAttribute>(Header::Attribute::get(mad));
  if (!has_known_version(mad)) return MadStatus::kBadVersion;
  if (!ib::is_get_or_set(mad) && method != UMAD_METHOD_SEND) return MadStatus::kBadMethod;
  const bool is_command = is_baseboard_command(raw(attribute));
  const bool is_served = is_command ? method != UMAD_METHOD_GET || only_reads(attribute)
                                    : method != UMAD_METHOD_SEND &&
                                          (attribute == kClassPortInfo || attribute == kBkeyInfo);
  if (!is_served) return MadStatus::kUnsupported;
  if (Header::Modifier::get(mad) != ib::BaseboardMad::kRequest) return MadStatus::kInvalid;

  const Bytes data = ib::BaseboardMad::Data::of(mad);
  if (is_command) return serve_command(entry.node, attribute, method, data);
  Node& node = subnet_[entry.node];
  const bool set = method == UMAD_METHOD_SET;
  return attribute == kBkeyInfo ? serve_bkey_info(node, set, data)
                                : serve_baseboard_class(node, entry.number, set, data);
}

// The standard sends commands by Send. ibis uses Get and Set, and bm_call_via waits only for those.
MadStatus BaseboardAgent::serve_command(NodeId id, ib::BaseboardAttribute command, u32 method,
                                        Bytes data) {
  using Command = ib::BaseboardCommand;
  const bool by_send = method == UMAD_METHOD_SEND;
  const Bytes room = Command::Parameters::of(data);
  const size_t count = Command::ParameterCount::get(data);
  if (count > room.size()) return MadStatus::kInvalid;
  CommandOutcome outcome =
      run_baseboard_command({subnet_, id}, command, room.first(count), by_send);
  if (outcome.power != ib::PowerControl::kOn) order_power(id, outcome.power);
  const bool succeeded = outcome.status == ib::CommandStatus::kOk;
  Command::Source::set(data, Command::kFromModule);

  // ibis expects its own parameters back with the data after them, and looks at the MAD's status.
  if (!by_send && command <= ib::BaseboardAttribute::kReadVpd) {
    std::ranges::copy(outcome.results, &room[ib::VpdAccess::kBytes]);
    return succeeded ? MadStatus::kOk : MadStatus::kInvalid;
  }
  if (!succeeded) outcome.results.clear();
  std::ranges::fill(room, 0);
  room[0] = raw(outcome.status);
  std::ranges::copy(outcome.results, &room[1]);
  Command::ParameterCount::set(data, 1 + outcome.results.size());
  return MadStatus::kOk;
}

void BaseboardAgent::order_power(NodeId id, ib::PowerControl control) {
  orders_[id] = loop_.after(kPowerOrderDelay, [this, id, control] {
    set_power_(id, false);
    if (control == ib::PowerControl::kCycle) set_power_(id, true);
  });
}

void BaseboardAgent::review(NodeId id) {
  Node& node = subnet_[id];
  if (!node.powered) return;
  const Alarms alarms = node.baseboard().alarms();
  const std::optional<Outage> outage = node.baseboard().outage();
  if (alarms == node.baseboard().memory.reported && !outage) return;
  node.edit_baseboard().memory.reported = alarms;

  // The trap has the module's status, and then the chip's sensor.
  std::array<u8, ib::ModuleStatus::kBytes + ib::ModuleRecord::kBytes> report{};
  const Unit unit(subnet_, id);
  unit.describe_status(report);
  unit.describe_module(ib::ModuleKind::kSensor, 0,
                       std::span(report).subspan(ib::ModuleStatus::kBytes));
  traps_.alarms_changed(id, report);
  if (!outage) return;
  node.edit_baseboard().shut_down_by = outage;
  set_power_(id, false);
}

}  // namespace uhca::model
