// An identifier joins and leaves multicast groups here.
#include <infiniband/ib.h>
#include <infiniband/umad_sa_mcm.h>

#include <algorithm>

#include "base/byte_order.h"
#include "daemon/rdma_cm/stack.h"

namespace uhca::daemon {
namespace {

// RFC 4391 maps an IP group to an MGID. rdma_cm's own groups differ from IPoIB's in the signature.
mad::Gid mgid_of(const SocketAddress& group, u16 space, u16 pkey) {
  if (group.is_wildcard()) return {};
  const bool assigned_by_sa = (load_be<u32>(group.bytes.data()) & 0xfff0'ffff) == 0xff10'a01b;
  if (group.family == AF_IB || assigned_by_sa) return group.bytes;

  mad::Gid mgid = ib::ipoib_mgid(group.ether_type(), group.bytes, pkey);
  if (space == RDMA_PS_UDP) mgid[3] = 0x01;
  return mgid;
}

}  // namespace

// Linux takes this group from the identifier's IPoIB interface. Here the SA is asked, because only
// one partition has an interface. A partition that has no such group gets one with zeros and the
// usual Q_Key.
Result<ObserverToken> Identifier::find_broadcast_group(mad::sa::Administrator::GroupCallback done) {
  return port_->administrator().find_group(
      ib::broadcast_mgid(path_.pkey),
      [this, done = std::move(done)](Result<mad::sa::Member> group) {
        if (!group && group.error().code == ENOENT) group = mad::sa::Member{.qkey = qkey()};
        if (group && space_ == RDMA_PS_IPOIB && !qkey_) qkey_ = group->qkey;
        done(std::move(group));
      });
}

bool Identifier::await_qkey(mad::sa::Administrator::GroupCallback then) {
  if (space_ != RDMA_PS_IPOIB || qkey_ || port_ == nullptr || state_ == State::kRemoved) {
    return false;
  }
  auto query = find_broadcast_group(std::move(then));
  if (query) qkey_queries_.push_back(std::move(*query));
  return query.has_value();
}

Result<u32> Identifier::join(const SocketAddress& group, bool send_only, u64 uid) {
  if (port_ == nullptr || !is_datagram() ||
      (state_ != State::kBound && state_ != State::kAddressResolved)) {
    return out_of_turn("is for datagrams, bound to a device and not connected");
  }
  const bool is_ethernet = port_->view().is_ethernet();
  if (is_ethernet && !group.is_multicast())
    return fail(EINVAL, "{} is no multicast address, and Ethernet has no SA to assign one",
                group.to_string());
  const u32 number = stack_.new_membership_number();
  const mad::sa::Member wanted{
      .mgid = is_ethernet ? group.roce_gid() : mgid_of(group, space_, path_.pkey),
      .port_gid = path_.sgid,
      .pkey = path_.pkey,
      .join_state = u8(send_only ? UMAD_SA_MCM_JOIN_STATE_SEND_ONLY_FULL_MEMBER
                                 : UMAD_SA_MCM_JOIN_STATE_FULL_MEMBER)};
  auto query = TRY(find_broadcast_group([this, wanted, number, uid](const auto& broadcast) {
    if (!broadcast) return joined(number, uid, broadcast);
    if (auto sent = join_like(*broadcast, wanted, number, uid); !sent) {
      joined(number, uid, Failure(std::move(sent).error()));
    }
  }));
  memberships_[number].broadcast_query = std::move(query);
  return number;
}

// The SA refuses a join that disagrees with the group, so all hosts copy the broadcast group.
Result<> Identifier::join_like(const mad::sa::Member& broadcast, mad::sa::Member wanted,
                               u32 membership, u64 uid) {
  wanted.qkey = qkey();
  wanted.sl = broadcast.sl;
  wanted.traffic_class = broadcast.traffic_class;
  wanted.flow_label = broadcast.flow_label;
  if (space_ == RDMA_PS_IPOIB) {
    wanted.mtu = broadcast.mtu;
    wanted.rate = broadcast.rate;
    wanted.hop_limit = broadcast.hop_limit;
  }
  memberships_.at(membership).token = TRY(port_->administrator().join(
      wanted, [this, membership, uid](const auto& member) { joined(membership, uid, member); }));
  return {};
}

void Identifier::joined(u32 membership, u64 uid, const Result<mad::sa::Member>& member) {
  CmEvent event{
      .owner = number_, .membership = membership, .record = {.uid = uid, .id = membership}};
  if (member) {
    event.record.event = raw(CmEventType::kMulticastJoin);
    event.record.param.ud = {
        .qp_num = 0xffffff,
        .qkey = member->qkey,
        .ah_attr = {.grh = {.flow_label = member->flow_label,
                            .sgid_index = port_->view().gid_index(path_.sgid).value_or(0),
                            .hop_limit = member->hop_limit,
                            .traffic_class = member->traffic_class},
                    .dlid = raw(member->mlid),
                    .sl = member->sl,
                    .static_rate = member->rate,
                    .is_global = 1,
                    .port_num = port_->number()}};
    std::ranges::copy(member->mgid, event.record.param.ud.ah_attr.grh.dgid);
  } else {
    port_->hca().explain("rdma_cm: " + member.error().message, queue_->client().pid);
    event.record.event = raw(CmEventType::kMulticastError);
    event.record.status = -member.error().code;
  }
  queue_->push(event);
}

u32 Identifier::leave(u32 membership) {
  queue_->extract([membership](const CmEvent& event) { return event.membership == membership; });
  return memberships_.extract(membership).mapped().events_reported;
}

}  // namespace uhca::daemon
