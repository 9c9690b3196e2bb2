#include "daemon/ip/local_administrator.h"

namespace uhca::daemon {

ObserverToken LocalAdministrator::soon(std::function<void()> answer) {
  return std::make_shared<EventLoop::Handle>(loop_.after({}, std::move(answer)));
}

Result<u8> LocalAdministrator::path_mtu() const {
  if (const u8 mtu = ib::path_mtu_within(port_.mtu())) return mtu;
  return fail(EINVAL, "the interface's MTU of {} leaves no room for RoCE's packets", port_.mtu());
}

Result<ObserverToken> LocalAdministrator::find_path(const mad::sa::Path& wanted,
                                                    Duration /*timeout*/, PathCallback done) {
  constexpr u8 kRocePacketLife = 18;  // Linux 6.1 gives the same, which is about a second.
  mad::sa::Path path = wanted;
  path.hop_limit = ib::kUsualHopLimit;
  path.pkey = ib::kDefaultPkey;
  path.mtu = TRY(path_mtu());
  path.packet_life = kRocePacketLife;
  return soon([path, done = std::move(done)] { done(path); });
}

Result<ObserverToken> LocalAdministrator::find_group(const mad::Gid& /*mgid*/, GroupCallback done) {
  return soon([done = std::move(done)] { done(fail(ENOENT, "Ethernet keeps no list of groups")); });
}

Result<ObserverToken> LocalAdministrator::join(const mad::sa::Member& wanted, GroupCallback done) {
  mad::sa::Member member = wanted;
  member.mtu = TRY(path_mtu());
  member.hop_limit = ib::kUsualHopLimit;
  return soon([member, done = std::move(done)] { done(member); });
}

}  // namespace uhca::daemon
