#include "daemon/ipoib/neighbours.h"

namespace uhca::daemon::ipoib {
namespace {

// A subnet manager answers a join before it has routed the group, so the first question is often
// lost. The waits therefore begin short, and grow fourfold.
constexpr Duration kFirstWait = 2ms;
constexpr Duration kLongestWait = 1s;

}  // namespace

std::optional<ib::LinkAddress> Neighbours::find(const SocketAddress& address) {
  const auto found = entries_.find(address);
  Entry* entry = found != entries_.end() ? &found->second : add(address);
  if (entry == nullptr) return std::nullopt;
  if (Clock::now() >= entry->trusted_until && !entry->next_question.pending())
    search(address, *entry);
  return entry->link;
}

void Neighbours::learn(const SocketAddress& address, const ib::LinkAddress& link,
                       bool concerns_us) {
  const auto found = entries_.find(address);
  Entry* entry = found != entries_.end() ? &found->second : concerns_us ? add(address) : nullptr;
  if (entry == nullptr) return;
  *entry = {.link = link, .trusted_until = Clock::now() + kTrusted};
  listeners_.settled(address, link);
}

void Neighbours::distrust() {
  for (auto& [address, entry] : entries_) {
    entry.trusted_until = {};
    if (entry.next_question.pending()) search(address, entry);
  }
}

// A full table makes room by forgetting its answers, which can be asked for again.
Neighbours::Entry* Neighbours::add(const SocketAddress& address) {
  if (entries_.size() >= kMostEntries)
    std::erase_if(entries_, [](const auto& entry) { return entry.second.link.has_value(); });
  return entries_.size() < kMostEntries ? &entries_[address] : nullptr;
}

void Neighbours::search(const SocketAddress& address, Entry& entry) {
  entry.search_ends = Clock::now() + kPatience;
  entry.next_question = loop_.after({}, [this, address] { ask(address, kFirstWait); });
}

void Neighbours::ask(const SocketAddress& address, Duration wait) {
  Entry& entry = entries_.at(address);
  const Duration left = entry.search_ends - Clock::now();
  if (left <= Duration::zero()) {
    entries_.erase(address);
    return listeners_.settled(address, std::nullopt);
  }
  entry.next_question = loop_.after(std::min(wait, left), [this, address, wait] {
    ask(address, std::min(wait * 4, kLongestWait));
  });
  listeners_.ask(address);
}

}  // namespace uhca::daemon::ipoib
