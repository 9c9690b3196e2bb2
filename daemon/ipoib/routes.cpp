#include "daemon/ipoib/routes.h"

#include <infiniband/umad_sa_mcm.h>

namespace uhca::daemon::ipoib {
namespace {

constexpr Duration kPathPatience = 2s;
constexpr Duration kShortestRestAfterRefusal = 500ms;
constexpr Duration kLongestRestAfterRefusal = 64s;
// The SA has few multicast LIDs, so we do not stay in a group that we only send to.
constexpr Duration kSenderStay = 30s;
constexpr size_t kMostEntries = 65'536;

ibv_gid as_ibv(const ib::Gid& gid) { return from_bytes<ibv_gid>(gid); }

}  // namespace

Routes::~Routes() {
  for (auto& [gid, entry] : entries_) detach(gid, entry);
}

std::optional<FrameQueue::Route> Routes::find(const ib::LinkAddress& to) {
  const auto found = entries_.find(to.gid);
  if (found != entries_.end() && found->second.handle)
    return FrameQueue::Route{*found->second.handle, to.qp};
  if (found == entries_.end() && entries_.size() < kMostEntries)
    to.is_group() ? join(to.gid, entries_[to.gid]) : ask_for_path(to.gid, entries_[to.gid]);
  return std::nullopt;
}

void Routes::check_lid(const ib::Gid& gid, Lid lid) {
  const auto found = entries_.find(gid);
  if (found == entries_.end() || found->second.listening) return;
  if (found->second.handle && found->second.lid != lid) entries_.erase(found);
}

void Routes::listen_to(const std::set<ib::Gid>& mgids) {
  for (auto next = entries_.begin(); next != entries_.end();) {
    auto& [gid, entry] = *next;
    const bool stays = entry.listening == mgids.contains(gid);
    if (!stays) detach(gid, entry);
    next = stays ? std::next(next) : entries_.erase(next);
  }
  for (const ib::Gid& mgid : mgids) {
    const auto [place, is_new] = entries_.try_emplace(mgid, Entry{.listening = true});
    if (is_new) join(mgid, place->second);
  }
}

void Routes::ask_for_path(const ib::Gid& gid, Entry& entry) {
  const mad::sa::Path wanted{.dgid = gid,
                             .sgid = broadcast_.port_gid,
                             .traffic_class = broadcast_.traffic_class,
                             .pkey = broadcast_.pkey};
  auto asked = port_.administrator().find_path(
      wanted, kPathPatience, [this, gid, &entry](const Result<mad::sa::Path>& path) {
        settle(gid, path ? take_address(entry, port_.address_along(*path)) : Failure(path.error()),
               {});
      });
  if (!asked) return settle(gid, Failure(asked.error()), {});
  entry.token = std::move(*asked);
}

void Routes::join(const ib::Gid& mgid, Entry& entry) {
  mad::sa::Member wanted = broadcast_;
  wanted.mgid = mgid;
  wanted.mlid = {};
  wanted.join_state = entry.listening ? UMAD_SA_MCM_JOIN_STATE_FULL_MEMBER
                                      : UMAD_SA_MCM_JOIN_STATE_SEND_ONLY_FULL_MEMBER;
  auto asked = port_.administrator().join(
      wanted, [this, mgid, &entry](const Result<mad::sa::Member>& member) {
        // The Link hears of the port's event that has ended a membership, and joins again.
        if (!member && member.error().code == ENETRESET) return;
        settle(mgid, member ? take_membership(entry, *member) : Failure(member.error()),
               entry.listening ? Duration() : kSenderStay);
      });
  if (!asked) return settle(mgid, Failure(asked.error()), {});
  entry.token = std::move(*asked);
}

Result<> Routes::take_membership(Entry& entry, const mad::sa::Member& member) {
  if (entry.listening) TRY(queue_.qp().attach(as_ibv(member.mgid), member.mlid));
  return take_address(entry, {.grh = {.dgid = as_ibv(member.mgid),
                                      .flow_label = member.flow_label,
                                      .hop_limit = member.hop_limit,
                                      .traffic_class = member.traffic_class},
                              .dlid = raw(member.mlid),
                              .sl = member.sl,
                              .static_rate = member.rate,
                              .is_global = 1,
                              .port_num = port_.number()});
}

Result<> Routes::take_address(Entry& entry, const ibv_ah_attr& address) {
  entry.handle = TRY(queue_.make_handle(address));
  entry.lid = Lid{address.dlid};
  return {};
}

// A `lifetime` of zero has no end. A refusal is kept for a moment, so that each packet does not
// repeat the question.
void Routes::settle(const ib::Gid& gid, const Result<>& outcome, Duration lifetime) {
  if (!outcome || lifetime != Duration()) {
    Entry& settled = entries_.at(gid);
    settled.rest =
        std::clamp(settled.rest * 2, kShortestRestAfterRefusal, kLongestRestAfterRefusal);
    settled.expiry = loop_.after(outcome ? lifetime : settled.rest, [this, gid] {
      if (Entry& entry = entries_.at(gid); entry.listening) return join(gid, entry);
      entries_.erase(gid);
      listeners_.progress();
    });
  }
  outcome ? listeners_.progress() : listeners_.trouble(outcome.error());
}

void Routes::detach(const ib::Gid& gid, Entry& entry) {
  if (entry.listening && entry.handle) (void)queue_.qp().detach(as_ibv(gid), entry.lid);
}

}  // namespace uhca::daemon::ipoib
