#include "daemon/netdev/neighbours.h"

namespace uhca::daemon::netdev {
namespace {

// A subnet manager answers a join before it has routed the group, so the first question is often
// lost. The waits therefore begin short, and grow fourfold.
constexpr Duration kFirstWait = 2ms;
constexpr Duration kLongestWait = 1s;

// Every host of the subnet must read each question, so a crowd of searches takes turns.
constexpr int kQuestionsPerTurn = 8;
constexpr Duration kTurn = 1ms;

}  // namespace

std::optional<HardwareAddress> Neighbours::find(const SocketAddress& address) {
  const auto found = entries_.find(address);
  Entry* entry = found != entries_.end() ? &found->second : add(address);
  if (entry == nullptr) return std::nullopt;
  if (Clock::now() >= entry->trusted_until && !entry->waited) search(address, *entry);
  return entry->link;
}

void Neighbours::learn(const SocketAddress& address, const HardwareAddress& link,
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
    if (entry.waited) search(address, entry);
  }
}

// A full table makes room by forgetting its answers, which can be asked for again.
Neighbours::Entry* Neighbours::add(const SocketAddress& address) {
  if (entries_.size() >= kMostEntries)
    std::erase_if(entries_, [](const auto& entry) { return entry.second.link.has_value(); });
  return entries_.size() < kMostEntries ? &entries_[address] : nullptr;
}

void Neighbours::search(const SocketAddress& address, Entry& entry) {
  const bool is_due = entry.waited && !entry.next_question.pending();
  entry.waited = Duration();
  entry.next_question.cancel();
  if (!is_due) make_due(address);
}

void Neighbours::make_due(const SocketAddress& address) {
  due_.push_back(address);
  if (!asking_.pending()) asking_ = loop_.after({}, [this] { ask_some(); });
}

void Neighbours::ask_some() {
  for (int asked = 0; !due_.empty();) {
    if (asked == kQuestionsPerTurn) {
      asking_ = loop_.after(kTurn, [this] { ask_some(); });
      return;
    }
    const SocketAddress address = due_.front();
    due_.pop_front();
    const auto found = entries_.find(address);
    if (found == entries_.end() || found->second.next_question.pending()) continue;
    std::optional<Duration>& waited = found->second.waited;
    if (!waited) continue;  // The answer has come meanwhile.
    if (*waited >= kPatience) {
      entries_.erase(found);
      listeners_.settled(address, std::nullopt);
      continue;
    }
    const Duration wait = std::min({kFirstWait + 3 * *waited, kLongestWait, kPatience - *waited});
    *waited += wait;
    found->second.next_question = loop_.after(wait, [this, address] { make_due(address); });
    listeners_.ask(address);
    ++asked;
  }
}

}  // namespace uhca::daemon::netdev
