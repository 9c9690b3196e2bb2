#include "daemon/ip/static_administrator.h"

#include <infiniband/verbs.h>

#include "base/byte_order.h"
#include "ib/ipoib.h"
#include "ib/subnet.h"

namespace uhca::daemon {
namespace {

constexpr u8 kPacketLife = 18;  // OpenSM gives the same, which is about a second.
constexpr u32 kMulticastLids = 1024;
constexpr mad::Gid kAssignedGroupPrefix{0xff, 0x12, 0xa0, 0x1b};

}  // namespace

Result<mad::sa::Path> StaticAdministrator::trace(mad::sa::Path path) {
  if (path.pkey == 0) path.pkey = ib::kDefaultPkey;
  const software::Way way = TRY(backend_.find_way(path.sgid, path.dgid, path.sl, path.pkey));
  path.slid = way.slid;
  path.dlid = way.dlid;
  path.hop_limit = way.hop_limit;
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

Result<ObserverToken> StaticAdministrator::find_group(const mad::Gid& mgid, GroupCallback done) {
  return std::make_shared<EventLoop::Handle>(loop_.after({}, [this, mgid, done = std::move(done)] {
    const auto found = groups_.find(mgid);
    const auto group = found != groups_.end() ? found->second.lock() : nullptr;
    if (group != nullptr) return done(*group);
    if (mgid == ib::broadcast_mgid(ib::kDefaultPkey)) {
      return done(mad::sa::Member{.mgid = mgid,
                                  .qkey = ib::kUsualIpoibQkey,
                                  .pkey = ib::kDefaultPkey,
                                  .mtu = IBV_MTU_4096});
    }
    done(fail(ENOENT, "there is no group {}", mad::sa::to_string(mgid)));
  }));
}

Result<ObserverToken> StaticAdministrator::join(const mad::sa::Member& wanted, GroupCallback done) {
  std::erase_if(groups_, [](const auto& entry) { return entry.second.expired(); });
  mad::sa::Member member = wanted;
  if (member.mgid == mad::Gid{}) {
    member.mgid = kAssignedGroupPrefix;
    store_be<u32>(&member.mgid[12], groups_made_);
  }
  auto group = groups_[member.mgid].lock();
  if (group == nullptr) {
    // Groups may share a LID, because an adapter delivers by MGID.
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
