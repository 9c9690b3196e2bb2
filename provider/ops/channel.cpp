#include "provider/ops/channel.h"

#include <fcntl.h>
#include <rdma/ib_user_verbs.h>
#include <unistd.h>

#include <set>

#include "base/kept_errno.h"
#include "ipc/channel_reader.h"

#pragma weak uhca_shim_offer_channel_reader

namespace uhca::provider {

// The CQs of one channel. This is never freed, because a read finds it with no lock.
class ChannelWaiter {
 public:
  // Returns null if the channel's events can come only from the daemon.
  static ChannelWaiter* of(const ibv_comp_channel& channel) {
    if (uhca_shim_offer_channel_reader == nullptr || static_cast<u32>(channel.fd) >= all_.size())
      return nullptr;
    uhca_shim_offer_channel_reader(read_channel);
    ChannelWaiter* known = all_[channel.fd].load();
    if (known != nullptr && known->is_ours() && known->adopt(channel)) return known;
    auto made = std::make_unique<ChannelWaiter>(channel);
    return all_[channel.fd].compare_exchange_strong(known, made.get()) ? made.release() : known;
  }

  explicit ChannelWaiter(const ibv_comp_channel& channel) : channel_(&channel) {}

  // A forked child changes nothing, since a thread that it lacks may hold the lock.
  void seat(ChannelSeat& seat, bool present) {
    if (!is_ours()) return;
    const std::lock_guard lock(mutex_);
    stop_awaiting();
    present ? (void)seats_.insert(&seat) : (void)seats_.erase(&seat);
  }

 private:
  static constexpr size_t kDescriptors = 4096;

  static hw::UarTrap* trap_of(const ChannelSeat& seat) { return seat.cq_.datapath().uar().trap; }

  static ssize_t read_channel(int fd, void* buffer, size_t size, ipc::Read* from_daemon) {
    ChannelWaiter* waiter = static_cast<u32>(fd) < all_.size() ? all_[fd].load() : nullptr;
    if (waiter == nullptr) return from_daemon(fd, buffer, size);
    ++waiter->readers_;
    const std::unique_ptr<std::atomic<u32>, void (*)(std::atomic<u32>*)> reading(
        &waiter->readers_, [](std::atomic<u32>* readers) { --*readers; });
    ib_uverbs_comp_event_desc event{};
    const int error = waiter->await(size >= sizeof event && blocks(fd), event);
    if (error == EAGAIN) return from_daemon(fd, buffer, size);
    if (error != 0) return errno = error, -1;
    std::memcpy(buffer, &event, sizeof event);
    return sizeof event;
  }

  static bool blocks(int fd) {
    const KeptErrno kept;
    return (fcntl(fd, F_GETFL) & O_NONBLOCK) == 0;
  }

  bool is_ours() const { return getpid() == process_; }

  // A new channel may have the descriptor of one that has gone.
  bool adopt(const ibv_comp_channel& channel) {
    const std::lock_guard lock(mutex_);
    if (seats_.empty()) channel_ = &channel;
    return channel_ == &channel;
  }

  // Returns zero, EINTR, or EAGAIN if the channel is to be read. With several readers, one could be
  // asleep on the channel while an event waits for another to come back.
  int await(bool may_sleep, ib_uverbs_comp_event_desc& event) {
    std::unique_lock lock(mutex_, std::try_to_lock);
    if (!lock || seats_.empty() || seats_.size() > hw::kMostAwaitedCqs) return EAGAIN;
    hw::UarTrap* trap = trap_of(**seats_.begin());
    std::array<hw::AwaitedCq, hw::kMostAwaitedCqs> cqs;
    size_t count = 0;
    for (const ChannelSeat* seat : seats_) {
      may_sleep &= trap_of(*seat) == trap;
      cqs[count++] = {seat->number_, seat->cq_.datapath().events()};
    }
    int error = EAGAIN;
    if (may_sleep && readers_ == 1) {
      lock.unlock();
      error = trap->await_event({cqs.data(), count});
      lock.lock();
    }
    if (error == 0 && take(event)) return 0;
    if (error != EINPROGRESS) stop_awaiting();
    return error == EINTR ? EINTR : EAGAIN;
  }

  bool take(ib_uverbs_comp_event_desc& event) {
    for (ChannelSeat* seat : seats_) {
      if (!trap_of(*seat)->take_event(seat->number_)) continue;
      ++seat->events_taken_;
      event.cq_handle = reinterpret_cast<u64>(seat->cookie_);
      return true;
    }
    return false;
  }

  // No CQ of a larger channel is awaited.
  void stop_awaiting() {
    if (seats_.size() > hw::kMostAwaitedCqs) return;
    for (const ChannelSeat* seat : seats_) trap_of(*seat)->stop_awaiting(seat->number_);
  }

  static inline constinit std::array<std::atomic<ChannelWaiter*>, kDescriptors> all_{};

  const pid_t process_ = getpid();
  std::atomic<u32> readers_ = 0;
  std::mutex mutex_;
  const ibv_comp_channel* channel_;
  std::set<ChannelSeat*> seats_;
};

ChannelSeat::ChannelSeat(const ibv_comp_channel& channel, verbs::Cq& cq, const void* cookie)
    : waiter_(cq.datapath().uar().trap != nullptr ? ChannelWaiter::of(channel) : nullptr),
      cq_(cq),
      number_(cq.number()),
      cookie_(cookie) {
  join();
}

void ChannelSeat::join() {
  if (waiter_ != nullptr) waiter_->seat(*this, true);
}

void ChannelSeat::leave() {
  if (waiter_ != nullptr) waiter_->seat(*this, false);
}

}  // namespace uhca::provider
