#include "mad/sa/records.h"

#include <infiniband/umad_sa.h>

#include "ib/field_copy.h"

namespace uhca::mad::sa {
namespace {

// A PathRecord's other fields, which say how a query is to be matched.
using Reversible = Field<392, 1>;
using PathCount = Field<393, 7>;
using QosClass = Field<416, 12>;
using MtuSelector = Field<432, 2>;
using RateSelector = Field<440, 2>;
using PacketLifeSelector = Field<448, 2>;

// An MCMemberRecord has its selectors elsewhere.
using GroupMtuSelector = Field<304, 2>;
using GroupRateSelector = Field<336, 2>;

void copy_path_record(auto& path, auto copy) {
  copy(Field<0, 64>{}, path.service_id);
  copy(Section<64, 128>{}, path.dgid);
  copy(Section<192, 128>{}, path.sgid);
  copy(Field<320, 16>{}, path.dlid);
  copy(Field<336, 16>{}, path.slid);
  copy(Field<356, 20>{}, path.flow_label);
  copy(Field<376, 8>{}, path.hop_limit);
  copy(Field<384, 8>{}, path.traffic_class);
  copy(Field<400, 16>{}, path.pkey);
  copy(Field<428, 4>{}, path.sl);
  copy(Field<434, 6>{}, path.mtu);
  copy(Field<442, 6>{}, path.rate);
  copy(Field<450, 6>{}, path.packet_life);
}

void copy_member_record(auto& member, auto copy) {
  copy(Section<0, 128>{}, member.mgid);
  copy(Section<128, 128>{}, member.port_gid);
  copy(Field<256, 32>{}, member.qkey);
  copy(Field<288, 16>{}, member.mlid);
  copy(Field<306, 6>{}, member.mtu);
  copy(Field<312, 8>{}, member.traffic_class);
  copy(Field<320, 16>{}, member.pkey);
  copy(Field<338, 6>{}, member.rate);
  copy(Field<352, 4>{}, member.sl);
  copy(Field<356, 20>{}, member.flow_label);
  copy(Field<376, 8>{}, member.hop_limit);
  copy(Field<388, 4>{}, member.join_state);
}

}  // namespace

Path Path::decode(ConstBytes record) {
  Path path;
  copy_path_record(path, ib::FromFields{record});
  return path;
}

void Path::encode(Bytes record) const {
  copy_path_record(*this, ib::ToFields{record});
  Reversible::set(record, true);
  PathCount::set(record, 1);
  QosClass::set(record, qos_class.value_or(0));
  MtuSelector::set(record, UMAD_SA_SELECTOR_EXACTLY);
  RateSelector::set(record, UMAD_SA_SELECTOR_EXACTLY);
  PacketLifeSelector::set(record, UMAD_SA_SELECTOR_EXACTLY);
}

Member Member::decode(ConstBytes record) {
  Member member;
  copy_member_record(member, ib::FromFields{record});
  return member;
}

void Member::encode(Bytes record) const {
  copy_member_record(*this, ib::ToFields{record});
  if (mtu == 0) return;
  GroupMtuSelector::set(record, UMAD_SA_SELECTOR_EXACTLY);
  GroupRateSelector::set(record, UMAD_SA_SELECTOR_EXACTLY);
}

}  // namespace uhca::mad::sa
