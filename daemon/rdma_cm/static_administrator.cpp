#include "daemon/rdma_cm/static_administrator.h"

#include <infiniband/verbs.h>

#include "base/byte_order.h"

namespace uhca::daemon {
namespace {

constexpr u8 kPacketLife = 18;  // OpenSM's, about a second
constexpr u32 kMulticastLids = 1024;
constexpr mad::Gid kAssignedGroupPrefix{0xff, 0x12, 0xa0, 0x1b};

}  // namespace

std::optional<model::PortId> StaticAdministrator::port_with(const mad::Gid& gid) {
  const auto& nodes = fabric_.topology().nodes;
  const bool indexed = !ports_by_guid_.empty();
  for (u32 index = 0; !indexed && index < nodes.size(); ++index) {
    if (nodes[index].kind != model::NodeKind::kHost) continue;
    for (u8 number = 1; number <= nodes[index].port_count(); ++number) {
      ports_by_guid_[raw(nodes[index].ports[number].guid)] = {model::NodeId{index}, number};
    }
  }
  const auto found = ports_by_guid_.find(load_be<u64>(&gid[8]));
  if (found == ports_by_guid_.end() || fabric_.host_port(found->second).gids[0] != gid) {
    return std::nullopt;
  }
  return found->second;
}

Result<mad::sa::Path> StaticAdministrator::trace(mad::sa::Path path) {
  const auto source = port_with(path.sgid);
  const auto destination = port_with(path.dgid);
  if (!source || !destination) {
    return fail(EINVAL, "no port has the GID {}",
                mad::sa::to_string(source ? path.dgid : path.sgid));
  }
  path.slid = fabric_.host_port(*source).lid;
  path.dlid = fabric_.host_port(*destination).lid;
  const model::Path way = fabric_.trace({*source, path.slid, path.dlid, path.sl, path.pkey});
  if (!way.obstacle.empty()) {
    return fail(EINVAL, "no path to {}: {}", fabric_.name(destination->node), way.obstacle);
  }
  path.mtu = way.mtu;
  path.rate = IBV_RATE_100_GBPS;
  path.packet_life = kPacketLife;
  return path;
}

Result<ObserverToken> StaticAdministrator::find_path(const mad::sa::Path& wanted,
                                                     Duration /*timeout*/, PathCallback done) {
  return std::make_shared<EventLoop::Handle>(
      loop_.after({}, [this, wanted, done = std::move(done)] { done(trace(wanted)); }));
}

Result<ObserverToken> StaticAdministrator::join(const mad::sa::Member& wanted, JoinCallback done) {
  std::erase_if(groups_, [](const auto& entry) { return entry.second.expired(); });
  mad::sa::Member member = wanted;
  if (member.mgid == mad::Gid{}) {
    member.mgid = kAssignedGroupPrefix;
    store_be<u32>(&member.mgid[12], groups_made_);
  }
  auto group = groups_[member.mgid].lock();
  if (group == nullptr) {
    // Groups may share a LID: an adapter delivers by MGID.
    member.mlid = static_cast<Lid>(ib::kUnicastLids + groups_made_++ % kMulticastLids);
    groups_[member.mgid] = group = std::make_shared<mad::sa::Member>(member);
  }
  if (group->qkey != wanted.qkey) {
    return fail(EINVAL, "the group {} has another Q_Key", mad::sa::to_string(member.mgid));
  }
  member.mlid = group->mlid;
  return std::make_shared<std::pair<ObserverToken, EventLoop::Handle>>(
      group, loop_.after({}, [member, done = std::move(done)] { done(member); }));
}

}  // namespace uhca::daemon
