#include "model/network/agents/agents.h"

#include <algorithm>

#include "ib/gid.h"
#include "model/network/agents/attributes.h"

namespace uhca::model {
namespace {

using ib::MadHeader;

constexpr size_t kAttributeOffset = 64;  // SMPs and performance MADs agree on this.

bool is_mad(const Packet& packet) {
  const bool smp = ib::is_smp_class(MadHeader::Class::get(packet.payload));
  return packet.transport == Transport::kUd && packet.payload.size() == ib::kMadBytes &&
         packet.dest_qp == (smp ? ib::kSmiQp : ib::kGsiQp) && (packet.vl == kManagementVl) == smp;
}

bool is_vendor_request(ConstBytes mad) {
  return MadHeader::Class::get(mad) == ib::kMellanoxClass && ib::is_get_or_set(mad);
}

}  // namespace

void Agents::arrived(PortId entry, Packet& packet) {
  const Node& node = subnet_[entry.node];
  // A switch may have lost its power since the packet reached it. A host's programs run on.
  if (node.is_switch && !node.powered) return;
  // Only QP0 uses VL 15, and it uses no other.
  if ((packet.vl == kManagementVl) != (packet.dest_qp == ib::kSmiQp)) {
    subnet_[entry].counters.add(Counter::kVl15Dropped);
    return;
  }
  if (packet.vl == kManagementVl && packet.dlid == kPermissiveLid) packet.slid = kPermissiveLid;
  if (for_adapter(entry, packet)) return subnet_.deliver(entry, packet);
  if (!is_mad(packet) || !keys_admit(entry, packet)) return;

  const Bytes mad = packet.payload;
  if (ib::is_directed(mad)) {
    const ib::Hop hop = ib::advance(mad, entry.number);
    if (hop.action != ib::Hop::kLocal) {
      const auto from = node.is_switch ? direct(entry, hop, packet) : std::nullopt;
      if (from) transit_.relay(*from, std::move(packet));
      return;
    }
  }
  const LocalMadOptions options{.slid = packet.slid,
                                .source_qp = packet.source_qp,
                                .source_gid = packet.grh ? packet.grh->source : Gid{}};
  if (answer(entry, mad, options)) reply(entry, packet);
}

bool Agents::for_adapter(PortId entry, const Packet& packet) {
  const Node& node = subnet_[entry.node];
  const bool mad = is_mad(packet);
  if (node.is_switch) return false;
  Endpoint* const& endpoint = node.endpoints.front();  // The callback below may attach one.
  if (mad && ib::is_for_firmware(packet.payload)) {
    // A LID names the physical port, whose agents answer. Only a GID names a virtual function.
    return packet.dest_qp == ib::kGsiQp && packet.grh && endpoint != nullptr &&
           endpoint->is_virtual_function();
  }
  // A driver offers these to its programs first, and then to firmware.
  if (mad && (ib::is_for_baseboard(packet.payload) || is_vendor_request(packet.payload)))
    return endpoint != nullptr && endpoint->has_gsi(entry.number);
  if (endpoint == nullptr && mad && on_unattended_host &&
      MadHeader::Method::get(packet.payload) == UMAD_METHOD_SEND) {
    on_unattended_host(entry.node);
  }
  return endpoint != nullptr;
}

bool Agents::keys_admit(PortId entry, const Packet& packet) {
  if (packet.dest_qp == ib::kSmiQp) return true;
  const Node& node = subnet_[entry.node];
  const bool member = in_partition(node.ports[node.end_number(entry.number)], packet.pkey);
  if (member && packet.qkey == ib::kGsiQkey) return true;
  report(entry, member ? Violation::kQkey : Violation::kPkey, packet);
  return false;
}

void Agents::report(PortId port, Violation violation, const Packet& packet) {
  EndPort& end = subnet_.end(port);
  count_violation(violation == Violation::kPkey ? end.pkey_violations : end.qkey_violations);
  traps_.bad_key(port, violation, packet);
}

Agents::MkeyCheck Agents::check_mkey(PortId entry, ConstBytes smp, Lid requester) {
  EndPort& end = subnet_.end(entry);
  // If the manager lets the M_Key lease period pass after a violation, anyone may read the key.
  if (end.mkey_lease_end && Clock::now() >= *end.mkey_lease_end) end.mkey_protection = 0;
  if (end.mkey == 0 || ib::Smp::Mkey::get(smp) == end.mkey) {
    end.mkey_lease_end.reset();
    return MkeyCheck::kPassed;
  }
  if (MadHeader::Method::get(smp) == UMAD_METHOD_GET && end.mkey_protection < 2) {
    return end.mkey_protection == 0 ? MkeyCheck::kPassed : MkeyCheck::kHideKey;
  }
  count_violation(end.mkey_violations);
  if (!end.mkey_lease_end && end.mkey_lease_seconds != 0) {
    end.mkey_lease_end = Clock::now() + std::chrono::seconds(end.mkey_lease_seconds);
  }
  traps_.bad_mkey(entry, smp, requester);
  return MkeyCheck::kFailed;
}

bool Agents::answer(PortId entry, Bytes mad, const LocalMadOptions& options) {
  if (mad.size() < ib::kMadBytes) return false;
  if (ib::is_for_baseboard(mad)) return baseboard_.answer(entry, mad, options);
  const bool smp = ib::is_smp_class(MadHeader::Class::get(mad));
  const bool ours = ib::is_for_firmware(mad);
  const MkeyCheck mkey = smp && ours && !options.ignore_mkey ? check_mkey(entry, mad, options.slid)
                                                             : MkeyCheck::kPassed;
  if (mkey == MkeyCheck::kFailed) return false;
  if (!ib::is_get_or_set(mad)) {
    if (ours) traps_.repress(entry, mad);
    return false;
  }

  MadStatus status = MadStatus::kUnsupported;
  if (ours || is_vendor_request(mad))
    status = has_known_version(mad) ? serve(entry, mad) : MadStatus::kBadVersion;
  if (mkey == MkeyCheck::kHideKey && MadHeader::Attribute::get(mad) == UMAD_SM_ATTR_PORT_INFO)
    ib::PortInfo::Mkey::set(ib::Smp::Data::of(mad), 0);
  ib::make_response(mad, raw(status));
  return true;
}

MadStatus Agents::serve(PortId entry, Bytes mad) {
  const bool smp = ib::is_smp_class(MadHeader::Class::get(mad));
  const bool vendor = is_vendor_request(mad);
  const Bytes out =
      vendor ? ib::MellanoxMad::Data::of(mad)
             : mad.subspan(kAttributeOffset, smp ? +UMAD_LEN_SMP_DATA : +UMAD_LEN_DM_DATA);
  std::array<u8, ib::MellanoxMad::Data::kWidth / 8> in{};
  std::ranges::copy(out, in.begin());
  std::ranges::fill(out, 0);
  const bool set = MadHeader::Method::get(mad) == UMAD_METHOD_SET;
  const AttributeRequest request{subnet_, entry, MadHeader::Modifier::get(mad), set, in, out};
  const u16 attribute = MadHeader::Attribute::get(mad);
  if (!smp && !vendor) return serve_performance_attribute(attribute, request);
  if (smp && attribute != ib::kRegisterAttribute && attribute != ib::kConfigSpaceSmpAttribute)
    return serve_subnet_attribute(attribute, request);
  const MadStatus status =
      smp ? serve_vendor_smp(attribute, request) : serve_vendor_attribute(attribute, request);
  baseboard_.review(entry.node);  // A register may have moved a threshold.
  return status;
}

void Agents::reply(PortId entry, Packet& packet) {
  const Node& node = subnet_[entry.node];
  std::optional<PortId> from = PortId{entry.node, node.end_number(entry.number)};
  std::swap(packet.dlid, packet.slid);
  if (packet.grh) {
    std::swap(packet.grh->source, packet.grh->destination);
    packet.grh->hop_limit = ib::kMostRouterHops;
  }
  if (packet.dest_qp == ib::kGsiQp) {
    packet.vl = 0;
    packet.dest_qp = std::exchange(packet.source_qp, ib::kGsiQp);
    // The reply bears this port's own membership of the partition.
    const auto& pkeys = subnet_[*from].pkeys;
    packet.pkey = *std::ranges::find_if(pkeys, [&](u16 k) { return pkeys_match(k, packet.pkey); });
  } else if (ib::is_directed(packet.payload) && !ib::starts_by_lid(packet.payload)) {
    from = direct(entry, ib::advance(packet.payload, entry.number), packet);
  }
  if (from) transit_.send(*from, std::move(packet));
}

std::optional<PortId> Agents::direct(PortId entry, const ib::Hop& hop, Packet& packet) {
  const Node& node = subnet_[entry.node];
  if (hop.action == ib::Hop::kByLid) {
    packet.dlid = hop.lid;
    packet.slid = subnet_.end(entry).lid;
    return PortId{entry.node, node.end_number(entry.number)};
  }
  if (hop.action != ib::Hop::kByPort || hop.port == 0 || hop.port > node.port_count()) {
    return std::nullopt;
  }
  packet.dlid = packet.slid = kPermissiveLid;
  return PortId{entry.node, hop.port};
}

}  // namespace uhca::model
