#include "mad/port/dispatcher.h"

#include "ib/baseboard.h"
#include "ib/directed_route.h"
#include "ib/mellanox.h"
#include "ib/transport.h"
#include "mad/port/port_agent.h"

namespace uhca::mad {
namespace {

using ib::MadHeader;

// Agent ids are as small as Linux's, because some devices put their own in the top byte.
constexpr u32 kAgentIds = 1U << 24;

QpNumber qp_of_class(u32 management_class) {
  return ib::is_smp_class(management_class) ? ib::kSmiQp : ib::kGsiQp;
}

bool same_service(const Registration& a, const Registration& b) {
  return a.management_class == b.management_class && a.class_version == b.class_version &&
         (!ib::class_has_oui(a.management_class) || a.oui == b.oui);
}

// Mellanox's own classes and congestion control, which firmware serves if no agent does.
bool firmware_may_know(ConstBytes mad) {
  const u32 management_class = MadHeader::Class::get(mad);
  return management_class == 0x09 || management_class == ib::kMellanoxClass ||
         management_class == UMAD_CLASS_CONG_MGMT;
}

}  // namespace

// The first id differs from run to run, so that a late response to an earlier run matches nothing.
Dispatcher::Dispatcher(EventLoop& loop, Transceiver& transceiver)
    : loop_(loop), transceiver_(transceiver), next_id_(Clock::now().time_since_epoch().count()) {
  transceiver_.deliver_to([this](QpNumber qp, Message mad) { receive(qp, std::move(mad)); });
}

Result<> Dispatcher::check(const Registration& wanted) const {
  const u32 management_class = wanted.management_class;
  if (wanted.qp != ib::kSmiQp && wanted.qp != ib::kGsiQp) {
    return fail(EINVAL, "an agent uses QP0 or QP1, not QP {}", raw(wanted.qp));
  }
  if (management_class == 0) return {};
  if (management_class > UMAD_CLASS_VENDOR_RANGE2_END && !ib::is_smp_class(management_class)) {
    return fail(EINVAL, "management class {:#x} is reserved", management_class);
  }
  if (wanted.qp != qp_of_class(management_class)) {
    return fail(EINVAL, "management class {:#x} does not use QP{}", management_class,
                raw(wanted.qp));
  }
  if (ib::class_has_oui(management_class) && wanted.oui == 0) {
    return fail(EINVAL, "vendor class {:#x} needs an OUI", management_class);
  }
  if (wanted.rmpp == Rmpp::kManaged && rmpp_header_bytes(management_class) == 0) {
    return fail(EINVAL, "management class {:#x} does not use RMPP", management_class);
  }
  for (const auto& [id, agent] : agents_) {
    const Registration& other = agent->registration();
    if (same_service(other, wanted) && (other.methods & wanted.methods).any()) {
      return fail(EINVAL, "another agent on this port serves class {:#x}", management_class);
    }
  }
  return {};
}

Result<std::unique_ptr<Agent>> Dispatcher::register_agent(const Registration& registration,
                                                          Receiver receiver) {
  TRY(check(registration));
  do {
    next_id_ = (next_id_ + 1) % kAgentIds;
  } while (next_id_ == 0 || agents_.contains(next_id_));
  auto agent =
      std::make_unique<PortAgent>(loop_, *this, next_id_, registration, std::move(receiver));
  agents_[next_id_] = agent.get();
  return agent;
}

Result<> Dispatcher::transmit(QpNumber qp, const Address& to, ConstBytes bytes) {
  // Registering is allowed, because perfquery and its kin do so for QP0 whether they need it or
  // not.
  if (qp == ib::kSmiQp && !transceiver_.has_qp0()) {
    return fail(EPERM, "this function may not use QP0: run on the physical function");
  }
  ib::MadBuffer mad{};
  std::copy_n(bytes.data(), bytes.size(), mad.data());
  if (!ib::is_directed(mad) || ib::starts_by_lid(mad)) return transceiver_.send(qp, to, mad);

  const ib::Hop hop = ib::advance(mad, transceiver_.port_number());
  const Address neighbor{.lid = ib::kPermissiveLid, .qp = ib::kSmiQp, .qkey = 0};
  if (hop.action == ib::Hop::kByPort && hop.port == transceiver_.port_number()) {
    return transceiver_.send(qp, neighbor, mad);
  }
  if (hop.action != ib::Hop::kLocal) {
    return fail(EINVAL, "the directed route does not start at port {}", transceiver_.port_number());
  }
  local_.push_back({copy_of(mad), neighbor});
  if (!local_turn_.pending()) local_turn_ = loop_.after({}, [this] { serve_local(); });
  return {};
}

void Dispatcher::serve_local() {
  for (Message& message : std::exchange(local_, {})) serve(ib::kSmiQp, std::move(message));
}

void Dispatcher::receive(QpNumber qp, Message message) {
  const Bytes mad = message.bytes;
  if (mad.size() != ib::kMadBytes || MadHeader::BaseVersion::get(mad) != UMAD_BASE_VERSION ||
      qp != qp_of_class(MadHeader::Class::get(mad))) {
    return;
  }
  // A trap that firmware raises before the port has a LID names no port that could be answered.
  if (MadHeader::Method::get(mad) == UMAD_METHOD_TRAP && message.address.lid == Lid{}) return;
  // Only a switch passes a directed route on.
  if (ib::is_directed(mad) &&
      ib::advance(mad, transceiver_.port_number()).action != ib::Hop::kLocal) {
    return;
  }
  serve(qp, std::move(message));
}

void Dispatcher::serve(QpNumber qp, Message message) {
  const Bytes mad = message.bytes;
  const bool for_firmware = ib::is_for_firmware(mad);
  if (PortAgent* agent = for_firmware ? nullptr : agent_for(qp, mad)) {
    return agent->receive(std::move(message));
  }
  const bool for_baseboard = ib::is_for_baseboard(mad) && transceiver_.has_baseboard_agent();
  const bool wants_response = for_baseboard || ib::is_get_or_set(mad);
  if (for_firmware || for_baseboard || (wants_response && firmware_may_know(mad))) {
    if (!transceiver_.ask_firmware(mad, message.address.lid)) return;
    if (ib::is_directed(mad)) ib::Smp::Returning::set(mad, true);
  } else {
    ib::make_response(mad, UMAD_STATUS_ATTR_NOT_SUPPORTED);
  }
  // The requester repeats a request whose response could not be sent.
  if (wants_response) static_cast<void>(transmit(qp, message.address, mad));
}

PortAgent* Dispatcher::agent_for(QpNumber qp, ConstBytes mad) const {
  if (ib::is_response(mad)) {
    const auto found = agents_.find(MadHeader::AgentId::get(mad));
    return found != agents_.end() && found->second->registration().qp == qp ? found->second
                                                                            : nullptr;
  }
  const Registration service{.management_class = static_cast<u8>(MadHeader::Class::get(mad)),
                             .class_version = static_cast<u8>(MadHeader::ClassVersion::get(mad)),
                             .oui = ib::VendorMad::Oui::get(mad)};
  for (const auto& [id, agent] : agents_) {
    const Registration& offered = agent->registration();
    if (offered.management_class != 0 && same_service(offered, service) &&
        offered.methods[MadHeader::Method::get(mad)]) {
      return agent;
    }
  }
  return nullptr;
}

}  // namespace uhca::mad
