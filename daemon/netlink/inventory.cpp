#include "daemon/netlink/inventory.h"

namespace uhca::netlink {
namespace {

using device::ObjectKey;
using device::ObjectType;

constexpr int kObjectsPerTurn = 128;  // Each object costs a firmware command.

}  // namespace

Inventory::Inventory(daemon::Server& server, device::Hca& hca, std::span<const ObjectType> types)
    : registry_(hca.registry()) {
  for (const daemon::VerbsSession* session : server.sessions<daemon::VerbsSession>()) {
    const auto uar = session->holdings().lower_bound({ObjectType::kUar, 0});
    if (&session->hca() != &hca || uar == session->holdings().end()) continue;
    const Owner owner{session->client(), static_cast<u32>(uar->first.number)};
    for (const auto& [key, holds] : session->holdings()) {
      if (std::ranges::count(types, key.type) != 0) owners_.emplace_hint(owners_.end(), key, owner);
    }
  }
  // What no client holds is the daemon's.
  for (const auto& [key, object] : registry_.objects()) {
    if (std::ranges::count(types, key.type) != 0) owners_.try_emplace(key);
  }
  next_ = owners_.begin();
}

Result<bool> Inventory::advance() {
  for (int count = 0; count < kObjectsPerTurn && next_ != owners_.end(); ++count, ++next_) {
    if (registry_.find(next_->first) != nullptr) TRY(describe(next_->first));
  }
  return next_ == owners_.end();
}

Result<> Inventory::describe(ObjectKey key) {
  using enum ObjectType;
  const size_t qps = described_.qps.size();
  const size_t regions = described_.mrs.size();
  TRY(status::describe_object(registry_, key, described_));
  const auto uses = [&](ObjectType type, std::optional<u32> number) {
    if (number) users_[{type, *number}].push_back(key.number);
  };
  if (described_.qps.size() > qps) {
    const status::Qp& qp = described_.qps.back();
    uses(kPd, qp.pd);
    if (key.type != kRq) uses(kCq, qp.send_cq);
    if (key.type == kQp || qp.receive_queue) uses(kCq, qp.receive_cq);
    uses(kSrq, qp.srq);
  } else if (key.type == kSrq || key.type == kXrcSrq) {
    uses(kPd, described_.srqs.back().pd);
    uses(kCq, described_.srqs.back().cq);
  } else if (described_.mrs.size() > regions) {
    uses(kPd, described_.mrs.back().pd);
  }
  return {};
}

std::span<const u32> Inventory::users_of(ObjectKey key) const {
  const auto found = users_.find(key);
  return found != users_.end() ? std::span(found->second) : std::span<const u32>();
}

}  // namespace uhca::netlink
