#include "model/network/agents/traps.h"

namespace uhca::model {
namespace {

constexpr std::chrono::seconds kTrapInterval{1};
constexpr u8 kTrapSends = 5;

enum class NoticeType : u8 { kUrgent = 1, kSecurity = 2, kInformational = 4 };

NoticeType notice_type(u16 number) {
  if (number == UMAD_SM_LINK_STATE_CHANGED_TRAP) return NoticeType::kUrgent;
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

Bytes Traps::raise(PortId port, u16 number) {
  const EndPort& end = subnet_.end(port);
  if (muted_ || end.sm_lid == Lid{} || end.lid == Lid{}) return {};
  const Key key{{port.node, subnet_[port.node].end_number(port.number)}, number};
  const auto [entry, added] = pending_.try_emplace(key);
  // A stream of bad packets must not become a stream of traps.
  if (!added && notice_type(number) == NoticeType::kSecurity) return {};

  Pending& trap = entry->second;
  trap = {.sends_left = kTrapSends, .timer = loop_.after({}, [this, key] { send(key); })};
  ib::start_mad(trap.smp, UMAD_CLASS_SUBN_LID_ROUTED, 1, UMAD_METHOD_TRAP, UMAD_ATTR_NOTICE,
                next_transaction_++);
  ib::Smp::Mkey::set(trap.smp, end.mkey);
  const Bytes notice = ib::Smp::Data::of(trap.smp);
  ib::Notice::IsGeneric::set(notice, true);
  ib::Notice::Type::set(notice, notice_type(number));
  ib::Notice::ProducerType::set(notice, subnet_.topology()[port.node].kind);
  ib::Notice::TrapNumber::set(notice, number);
  ib::Notice::IssuerLid::set(notice, end.lid);
  return ib::Notice::Details::of(notice);
}

void Traps::send(Key key) {
  Pending& trap = pending_.at(key);
  if (trap.sends_left-- == 0) {
    pending_.erase(key);
    return;
  }
  trap.timer = loop_.after(kTrapInterval, [this, key] { send(key); });
  const EndPort& end = subnet_.end(key.first);
  transit_.send(key.first, {.vl = kManagementVl,
                            .sl = end.sm_sl,
                            .dlid = end.sm_lid,
                            .slid = end.lid,
                            .payload = copy_of(trap.smp)});
}

void Traps::forget(NodeId node) {
  std::erase_if(pending_, [node](const auto& each) { return each.first.first.node == node; });
}

void Traps::repress(PortId port, u64 transaction_id) {
  port.number = subnet_[port.node].end_number(port.number);
  for (auto it = pending_.lower_bound({port, 0}); it != pending_.end() && it->first.first == port;
       ++it) {
    Pending& trap = it->second;
    if (ib::MadHeader::TransactionId::get(trap.smp) == transaction_id) trap.sends_left = 0;
  }
}

}  // namespace uhca::model
