#include "model/network/agents/traps.h"

namespace uhca::model {
namespace {

constexpr std::chrono::seconds kTrapInterval{1};
constexpr u8 kTrapSends = 5;

enum class NoticeType : u8 { kUrgent = 1, kSecurity = 2, kInformational = 4 };

NoticeType notice_type(u16 number) {
  if (number == UMAD_SM_LINK_STATE_CHANGED_TRAP || number == ib::kBaseboardTrap)
    return NoticeType::kUrgent;
  return number == UMAD_SM_LOCAL_CHANGES_TRAP ? NoticeType::kInformational : NoticeType::kSecurity;
}

struct LinkNotice {
  using Lid = Field<0, 16>;
};

struct CapabilityNotice {
  using Lid = Field<16, 16>;
  using OtherChanges = Field<47, 1>;
  using Mask = Field<48, 32>;
  using DescriptionChanged = Field<95, 1>;
};

struct MkeyNotice {
  using Lid = Field<16, 16>;
  using Method = Field<48, 8>;
  using Attribute = Field<64, 16>;
  using Modifier = Field<80, 32>;
  using Mkey = Field<112, 64>;
};

// A switch's notice has a 16-bit key where an end port's has 32 bits, and the rest moves up.
template <unsigned KeyBits>
void describe_offender(Bytes details, const Packet& packet, u32 key) {
  constexpr unsigned kRest = 48 + KeyBits;
  Field<16, 16>::set(details, packet.slid);
  Field<32, 16>::set(details, packet.dlid);
  Field<48, KeyBits>::set(details, key);
  Field<kRest, 4>::set(details, packet.sl);
  Field<kRest + 8, 24>::set(details, packet.source_qp);
  Field<kRest + 40, 24>::set(details, packet.dest_qp);
  if (!packet.grh) return;
  Section<kRest + 64, 128>::set(details, packet.grh->source);
  Section<kRest + 192, 128>::set(details, packet.grh->destination);
}

struct SwitchPkeyNotice {
  using ValidFields = Field<0, 16>;
  using Lid = Field<384, 16>;
  using Port = Field<400, 8>;
  static constexpr u16 kAllButGids = 0xfcc0;
  static constexpr u16 kAll = 0xffc0;
};

}  // namespace

void Traps::link_changed(NodeId a_switch) {
  const PortId port{a_switch, 0};
  LinkNotice::Lid::set(raise(port, UMAD_SM_LINK_STATE_CHANGED_TRAP), subnet_.end(port).lid);
}

Bytes Traps::raise_local_change(PortId port) {
  const Bytes details = raise(port, UMAD_SM_LOCAL_CHANGES_TRAP);
  CapabilityNotice::Lid::set(details, subnet_.end(port).lid);
  CapabilityNotice::Mask::set(details, subnet_.end(port).capabilities);
  return details;
}

void Traps::description_changed(PortId port) {
  const Bytes details = raise_local_change(port);
  CapabilityNotice::OtherChanges::set(details, true);
  CapabilityNotice::DescriptionChanged::set(details, true);
}

void Traps::bad_mkey(PortId port, ConstBytes smp, Lid requester) {
  const Bytes details = raise(port, UMAD_SM_BAD_MKEY_TRAP);
  MkeyNotice::Lid::set(details, requester);
  MkeyNotice::Method::set(details, ib::MadHeader::Method::get(smp));
  MkeyNotice::Attribute::set(details, ib::MadHeader::Attribute::get(smp));
  MkeyNotice::Modifier::set(details, ib::MadHeader::Modifier::get(smp));
  MkeyNotice::Mkey::set(details, ib::Smp::Mkey::get(smp));
}

void Traps::bad_key(PortId port, Violation violation, const Packet& packet) {
  const bool pkey = violation == Violation::kPkey;
  describe_offender<32>(raise(port, pkey ? UMAD_SM_BAD_PKEY_TRAP : UMAD_SM_BAD_QKEY_TRAP), packet,
                        pkey ? packet.pkey : packet.qkey);
}

void Traps::barred(PortId switch_port, const Packet& packet) {
  const Bytes details = raise(switch_port, UMAD_SM_BAD_SWITCH_PKEY_TRAP);
  describe_offender<16>(details, packet, packet.pkey);
  SwitchPkeyNotice::ValidFields::set(
      details, packet.grh ? SwitchPkeyNotice::kAll : SwitchPkeyNotice::kAllButGids);
  SwitchPkeyNotice::Lid::set(details, subnet_.end(switch_port).lid);
  SwitchPkeyNotice::Port::set(details, switch_port.number);
}

void Traps::bad_bkey(NodeId node, ConstBytes mad, const LocalMadOptions& requester) {
  using Notice = ib::BadBkeyNotice;
  const std::optional<Key> key = for_baseboard_manager(node, ib::kBadBkeyTrap);
  if (!key) return;
  const Bytes details = raise(*key);
  Notice::Lid::set(details, requester.slid);
  Notice::Method::set(details, ib::MadHeader::Method::get(mad));
  Notice::Attribute::set(details, ib::MadHeader::Attribute::get(mad));
  Notice::Modifier::set(details, ib::MadHeader::Modifier::get(mad));
  Notice::Qp::set(details, requester.source_qp);
  Notice::Bkey::set(details, ib::BaseboardMad::Bkey::get(mad));
  Notice::Gid::set(details, requester.source_gid);
}

void Traps::alarms_changed(NodeId node, ConstBytes report) {
  using Notice = ib::BaseboardNotice;
  // A host tells the subnet manager through its first port that has a link.
  const Node& sender = subnet_[node];
  u8 port = sender.end_number(1);
  while (port < sender.port_count() && !sender.ports[port].link_up()) ++port;
  const Key key =
      for_baseboard_manager(node, ib::kBaseboardTrap)
          .value_or(
              Key{{node, sender.end_number(port)}, UMAD_CLASS_SUBN_LID_ROUTED, ib::kBaseboardTrap});
  const Bytes details = raise(key);
  if (details.empty()) return;
  Notice::DataLength::set(details, report.size());
  Notice::Type::set(details, Notice::kModuleOem);
  Notice::TypeModifier::set(details, ib::kOurVendorId);
  Notice::Data::set(details, report);
  send(key);
}

std::optional<Traps::Key> Traps::for_baseboard_manager(NodeId node, u16 number) const {
  const BaseboardMemory& memory = subnet_[node].baseboard().memory;
  if (ib::TrapDestination::Lid::get(memory.trap_destination) == 0) return std::nullopt;
  return Key{{node, memory.trap_port}, UMAD_CLASS_BM, number};
}

Bytes Traps::raise(Key key) {
  const Node& node = subnet_[key.port.node];
  key.port.number = node.end_number(key.port.number);
  const EndPort& end = subnet_.end(key.port);
  const bool smp = key.management_class != UMAD_CLASS_BM;
  if (end.lid == Lid{} || (smp && (muted_ || end.sm_lid == Lid{}))) return {};
  const auto [entry, added] = pending_.try_emplace(key);
  // A stream of bad packets must not become a stream of traps.
  if (!added && notice_type(key.number) == NoticeType::kSecurity) return {};

  Pending& trap = entry->second;
  trap = {.sends_left = kTrapSends, .timer = loop_.after({}, [this, key] { send(key); })};
  ib::start_mad(trap.mad, key.management_class, 1, UMAD_METHOD_TRAP, UMAD_ATTR_NOTICE,
                next_transaction_++);
  // Both classes have their key and their data in the same places.
  ib::Smp::Mkey::set(trap.mad, smp ? end.mkey : node.baseboard().memory.bkey);
  const Bytes notice = ib::Smp::Data::of(trap.mad);
  // Subnet management has no trap for alarms. A vendor's notice names the vendor for the producer.
  const bool generic = !smp || key.number != ib::kBaseboardTrap;
  ib::Notice::IsGeneric::set(notice, generic);
  ib::Notice::Type::set(notice, notice_type(key.number));
  ib::Notice::ProducerType::set(
      notice, generic ? raw(subnet_.topology()[key.port.node].kind) : ib::kOurVendorId);
  ib::Notice::TrapNumber::set(notice, key.number);
  ib::Notice::IssuerLid::set(notice, end.lid);
  return ib::Notice::Details::of(notice);
}

Packet Traps::address(Key key) const {
  using To = ib::TrapDestination;
  const EndPort& end = subnet_.end(key.port);
  if (key.management_class != UMAD_CLASS_BM)
    return {.vl = kManagementVl, .sl = end.sm_sl, .dlid = end.sm_lid, .slid = end.lid};
  const ConstBytes to = subnet_[key.port.node].baseboard().memory.trap_destination;
  Packet packet{.sl = static_cast<u8>(To::Sl::get(to)),
                .dlid = static_cast<Lid>(To::Lid::get(to)),
                .slid = end.lid,
                .pkey = subnet_[key.port].pkeys.front(),
                .dest_qp = QpNumber{To::Qp::get(to)},
                .qkey = To::Qkey::get(to),
                .source_qp = ib::kGsiQp};
  // The trap bears this port's own membership of the partition that the manager has named.
  for (const u16 pkey : subnet_[key.port].pkeys) {
    if (pkeys_match(pkey, To::Pkey::get(to))) packet.pkey = pkey;
  }
  if (const auto gid = from_bytes<Gid>(To::Gid::of(to)); gid != Gid{}) {
    Grh& grh = packet.grh.emplace();
    grh.traffic_class = To::TrafficClass::get(to);
    grh.flow_label = To::FlowLabel::get(to);
    grh.hop_limit = To::HopLimit::get(to);
    grh.destination = gid;
    Field<0, 64>::set(grh.source, end.gid_prefix);
    Field<64, 64>::set(grh.source, end.guids[0]);
  }
  return packet;
}

void Traps::send(Key key) {
  Pending& trap = pending_.at(key);
  Packet packet = address(key);
  if (trap.sends_left-- == 0 || packet.dlid == Lid{}) {
    pending_.erase(key);
    return;
  }
  trap.timer = loop_.after(kTrapInterval, [this, key] { send(key); });
  packet.payload = copy_of(trap.mad);
  transit_.send(key.port, std::move(packet));
}

void Traps::forget(NodeId node) {
  std::erase_if(pending_, [node](const auto& each) { return each.first.port.node == node; });
}

void Traps::repress(PortId port, ConstBytes trap_repress) {
  using Header = ib::MadHeader;
  port.number = subnet_[port.node].end_number(port.number);
  for (auto it = pending_.lower_bound({port}); it != pending_.end() && it->first.port == port;
       ++it) {
    Pending& trap = it->second;
    // Each class's key guards its own traps.
    if (ib::is_smp_class(Header::Class::get(trap_repress)) ==
            ib::is_smp_class(it->first.management_class) &&
        Header::TransactionId::get(trap.mad) == Header::TransactionId::get(trap_repress)) {
      trap.sends_left = 0;
    }
  }
}

}  // namespace uhca::model
