#include "mad/sa/records.h"

#include <arpa/inet.h>
#include <infiniband/umad_sa.h>

#include <algorithm>

namespace uhca::mad::sa {
namespace {

struct PathRecord {
  using ServiceId = Field<0, 64>;
  using Dgid = Section<64, 128>;
  using Sgid = Section<192, 128>;
  using Dlid = Field<320, 16>;
  using Slid = Field<336, 16>;
  using FlowLabel = Field<356, 20>;
  using HopLimit = Field<376, 8>;
  using TrafficClass = Field<384, 8>;
  using Reversible = Field<392, 1>;
  using PathCount = Field<393, 7>;
  using Pkey = Field<400, 16>;
  using Sl = Field<428, 4>;
  using MtuSelector = Field<432, 2>;
  using Mtu = Field<434, 6>;
  using RateSelector = Field<440, 2>;
  using Rate = Field<442, 6>;
  using PacketLifeSelector = Field<448, 2>;
  using PacketLife = Field<450, 6>;
};

struct MemberRecord {
  using Mgid = Section<0, 128>;
  using PortGid = Section<128, 128>;
  using Qkey = Field<256, 32>;
  using Mlid = Field<288, 16>;
  using TrafficClass = Field<312, 8>;
  using Pkey = Field<320, 16>;
  using Rate = Field<338, 6>;
  using Sl = Field<352, 4>;
  using FlowLabel = Field<356, 20>;
  using HopLimit = Field<376, 8>;
  using JoinState = Field<388, 4>;
};

}  // namespace

Gid gid_from(ConstBytes bytes) {
  Gid gid{};
  if (bytes.size() >= gid.size()) std::copy_n(bytes.begin(), gid.size(), gid.begin());
  return gid;
}

void put_gid(Bytes bytes, const Gid& gid) {
  if (bytes.size() >= gid.size()) std::ranges::copy(gid, bytes.begin());
}

std::string to_string(const Gid& gid) {
  std::array<char, INET6_ADDRSTRLEN> text{};
  return inet_ntop(AF_INET6, gid.data(), text.data(), text.size());
}

Path Path::decode(ConstBytes record) {
  using R = PathRecord;
  Path path;
  path.service_id = R::ServiceId::get(record);
  path.dgid = gid_from(R::Dgid::of(record));
  path.sgid = gid_from(R::Sgid::of(record));
  path.dlid = static_cast<Lid>(R::Dlid::get(record));
  path.slid = static_cast<Lid>(R::Slid::get(record));
  path.flow_label = R::FlowLabel::get(record);
  path.hop_limit = R::HopLimit::get(record);
  path.traffic_class = R::TrafficClass::get(record);
  path.pkey = R::Pkey::get(record);
  path.sl = R::Sl::get(record);
  path.mtu = R::Mtu::get(record);
  path.rate = R::Rate::get(record);
  path.packet_life = R::PacketLife::get(record);
  return path;
}

void Path::encode(Bytes record) const {
  using R = PathRecord;
  R::ServiceId::set(record, service_id);
  put_gid(R::Dgid::of(record), dgid);
  put_gid(R::Sgid::of(record), sgid);
  R::Dlid::set(record, dlid);
  R::Slid::set(record, slid);
  R::FlowLabel::set(record, flow_label);
  R::HopLimit::set(record, hop_limit);
  R::TrafficClass::set(record, traffic_class);
  R::Reversible::set(record, true);
  R::PathCount::set(record, 1);
  R::Pkey::set(record, pkey);
  R::Sl::set(record, sl);
  R::MtuSelector::set(record, UMAD_SA_SELECTOR_EXACTLY);
  R::Mtu::set(record, mtu);
  R::RateSelector::set(record, UMAD_SA_SELECTOR_EXACTLY);
  R::Rate::set(record, rate);
  R::PacketLifeSelector::set(record, UMAD_SA_SELECTOR_EXACTLY);
  R::PacketLife::set(record, packet_life);
}

Member Member::decode(ConstBytes record) {
  using R = MemberRecord;
  Member member;
  member.mgid = gid_from(R::Mgid::of(record));
  member.port_gid = gid_from(R::PortGid::of(record));
  member.qkey = R::Qkey::get(record);
  member.mlid = static_cast<Lid>(R::Mlid::get(record));
  member.pkey = R::Pkey::get(record);
  member.traffic_class = R::TrafficClass::get(record);
  member.rate = R::Rate::get(record);
  member.sl = R::Sl::get(record);
  member.flow_label = R::FlowLabel::get(record);
  member.hop_limit = R::HopLimit::get(record);
  member.join_state = R::JoinState::get(record);
  return member;
}

void Member::encode(Bytes record) const {
  using R = MemberRecord;
  put_gid(R::Mgid::of(record), mgid);
  put_gid(R::PortGid::of(record), port_gid);
  R::Qkey::set(record, qkey);
  R::Mlid::set(record, mlid);
  R::Pkey::set(record, pkey);
  R::TrafficClass::set(record, traffic_class);
  R::Rate::set(record, rate);
  R::Sl::set(record, sl);
  R::FlowLabel::set(record, flow_label);
  R::HopLimit::set(record, hop_limit);
  R::JoinState::set(record, join_state);
}

}  // namespace uhca::mad::sa
