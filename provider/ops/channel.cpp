#include "provider/ops/channel.h"

#include <fcntl.h>
#include <pthread.h>
#include <rdma/ib_user_verbs.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <optional>
#include <set>

#include "base/at_scope_end.h"
#include "base/death_flag.h"
#include "base/kept_errno.h"
#include "base/no_cancellation.h"
#include "base/private_fd.h"
#include "ipc/channel_reader.h"

#pragma weak uhca_shim_offer_channel_reader

namespace uhca::provider {
namespace {

using hw::EventState;

// Returns whether a signal has ended the sleep. A wake-up or a time-out hides a signal that comes
// with it, so there is no time-out. This has no destructor to run, so a cancellation can unwind it
// from any instruction.
[[gnu::noinline]] bool sleep_on(std::span<futex_waitv> words) {
  int type = 0;
  // NOLINTNEXTLINE(concurrency-thread-canceltype-asynchronous): libc's read() does the same.
  pthread_setcanceltype(PTHREAD_CANCEL_ASYNCHRONOUS, &type);
  const long woken = syscall(SYS_futex_waitv, words.data(), words.size(), 0, nullptr, 0);
  pthread_setcanceltype(type, nullptr);
  return woken < 0 && errno == EINTR;
}

}  // namespace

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

  void add(ChannelSeat& seat) {
    if (!is_ours()) return;
    const std::lock_guard lock(mutex_);
    stop_awaiting();
    seats_.insert(&seat);
  }

  // This wakes no sleeper, since that could hide a signal which the program has just sent to it.
  // The program may close the channel next, which under Linux would not disturb a read. So the
  // sleeper gets a copy of the descriptor.
  void remove(ChannelSeat& seat) {
    if (!is_ours()) return has_dangling_seats_.store(true);
    const std::lock_guard lock(mutex_);
    if (seats_.erase(&seat) == 0) return;
    trap_of(seat)->stop_awaiting(seat.number_);
    if (sleepers_fd_ < 0 || sleepers_copy_) return;
    if (Fd copy(fcntl(sleepers_fd_, F_DUPFD_CLOEXEC, kFirstPrivateFd)); copy)
      sleepers_copy_.emplace(std::move(copy));
  }

 private:
  static constexpr size_t kDescriptors = 4096;
  static constexpr size_t kMostCqs = 16;  // The events of a channel with more come from the daemon.

  static hw::UarTrap* trap_of(const ChannelSeat& seat) { return seat.cq_.datapath().uar().trap; }

  static ssize_t read_channel(int fd, void* buffer, size_t size, ipc::ChannelCalls calls) {
    ChannelWaiter* waiter = static_cast<u32>(fd) < all_.size() ? all_[fd].load() : nullptr;
    if (waiter == nullptr) return calls.read(fd, buffer, size);
    pthread_testcancel();
    ++waiter->readers_;
    std::optional<CheckedFd> copy;
    const AtScopeEnd leave([&] {
      --waiter->readers_;
      if (!copy) return;
      const NoCancellation guard;
      const KeptErrno kept;
      copy.reset();
    });
    ib_uverbs_comp_event_desc event{};
    const int error = size >= sizeof event ? waiter->await(fd, calls, event, copy) : EAGAIN;
    if (error == EAGAIN) return calls.read(copy ? copy->get() : fd, buffer, size);
    if (error != 0) return errno = error, -1;
    std::memcpy(buffer, &event, sizeof event);
    return sizeof event;
  }

  // A forked child leaves its parent's events alone, and a thread that it lacks may hold the lock.
  bool is_ours() const { return getpid() == process_; }

  // A new channel may have the descriptor of one that has gone.
  bool adopt(const ibv_comp_channel& channel) {
    const std::lock_guard lock(mutex_);
    if (seats_.empty()) channel_ = &channel;
    return channel_ == &channel;
  }

  // Returns zero with an event, EINTR, or EAGAIN if the caller must read the channel. If this has
  // set `copy`, the caller reads that descriptor, since `fd` may have been closed.
  int await(int fd, ipc::ChannelCalls calls, ib_uverbs_comp_event_desc& event,
            std::optional<CheckedFd>& copy) {
    const KeptErrno kept;
    std::unique_lock lock(mutex_, std::try_to_lock);
    if (!lock || seats_.empty() || has_dangling_seats_) return EAGAIN;
    EventState state = look(nullptr);
    // A program that polls its channel before it reads leaves here, with no system call.
    if (state == EventState::kInChannel) return EAGAIN;
    if (!is_ours() || (state != EventState::kByEqOnly && !calls.is_channel(fd))) return EAGAIN;
    bool interrupted = false;
    // With several readers, one could sleep on the channel while an event waits for another.
    if (state == EventState::kNone && readers_ == 1 && (fcntl(fd, F_GETFL) & O_NONBLOCK) == 0) {
      std::array<futex_waitv, kMostCqs + 2> words;
      words[0] = {recalls_.load(), reinterpret_cast<u64>(&recalls_), FUTEX_32 | FUTEX_PRIVATE_FLAG};
      state = look(&words[1]);
      if (state == EventState::kNone) {
        interrupted = sleep_unlocked(fd, {words.data(), seats_.size() + 2}, copy);
        // A copy means that a CQ was destroyed during the sleep. The seats may now be those of a
        // new channel with the same descriptor.
        state = copy ? EventState::kByEqOnly : look(nullptr);
      }
    }
    if (state == EventState::kReady && take(event)) return 0;
    if (state != EventState::kInChannel) stop_awaiting();
    return interrupted ? EINTR : EAGAIN;
  }

  bool sleep_unlocked(int fd, std::span<futex_waitv> words, std::optional<CheckedFd>& copy) {
    sleepers_fd_ = fd;
    mutex_.unlock();
    const AtScopeEnd wake([&] {
      DeathFlag::pass_on(&words.back());
      mutex_.lock();
      sleepers_fd_ = -1;
      copy.swap(sleepers_copy_);
    });
    return sleep_on(words);
  }

  // With `words`, which gets a futex for each CQ and one more, this starts to await them.
  EventState look(futex_waitv* words) {
    if (seats_.empty() || seats_.size() > kMostCqs) return EventState::kByEqOnly;
    EventState state = EventState::kNone;
    for (const ChannelSeat* seat : seats_) {
      hw::EventSleep sleep{};
      const u32 from_eq = seat->cq_.datapath().events() - seat->events_taken_;
      state = std::max(state, trap_of(*seat)->look_for_event(seat->number_, from_eq,
                                                             words != nullptr ? &sleep : nullptr));
      if (words == nullptr) continue;
      words[0] = sleep.event;
      *++words = sleep.failure;  // A channel belongs to one daemon, so the last of these serves.
    }
    return state;
  }

  // The CQs take turns, so that a busy one does not starve the others.
  bool take(ib_uverbs_comp_event_desc& event) {
    for (size_t tried = 0; tried < seats_.size(); ++tried) {
      const auto next = seats_.upper_bound(last_tried_);
      ChannelSeat* seat = last_tried_ = next != seats_.end() ? *next : *seats_.begin();
      if (!trap_of(*seat)->take_event(seat->number_)) continue;
      ++seat->events_taken_;
      event.cq_handle = reinterpret_cast<u64>(seat->cookie_);
      return true;
    }
    return false;
  }

  // Sends further events through the channel, and wakes a sleeper so that it reads them there.
  void stop_awaiting() {
    if (seats_.size() > kMostCqs) return;  // None is awaited.
    for (const ChannelSeat* seat : seats_) trap_of(*seat)->stop_awaiting(seat->number_);
    if (sleepers_fd_ < 0) return;
    ++recalls_;
    syscall(SYS_futex, &recalls_, FUTEX_WAKE_PRIVATE, 1, nullptr, nullptr, 0);
  }

  static inline constinit std::array<std::atomic<ChannelWaiter*>, kDescriptors> all_{};

  const pid_t process_ = getpid();
  std::atomic<u32> readers_ = 0;
  std::mutex mutex_;
  const ibv_comp_channel* channel_;
  std::set<ChannelSeat*> seats_;
  std::atomic<bool> has_dangling_seats_ = false;  // A forked child has destroyed a CQ.
  ChannelSeat* last_tried_ = nullptr;
  std::atomic<u32> recalls_ = 0;  // stop_awaiting() wakes a sleeper by this futex.
  int sleepers_fd_ = -1;          // The sleeping thread is reading this, if one sleeps.
  std::optional<CheckedFd> sleepers_copy_;
};

ChannelSeat::ChannelSeat(const ibv_comp_channel& channel, verbs::Cq& cq, const void* cookie)
    : waiter_(cq.datapath().uar().trap != nullptr ? ChannelWaiter::of(channel) : nullptr),
      cq_(cq),
      number_(cq.number()),
      cookie_(cookie) {
  join();
}

void ChannelSeat::join() {
  if (waiter_ != nullptr) waiter_->add(*this);
}

void ChannelSeat::leave() {
  if (waiter_ != nullptr) waiter_->remove(*this);
}

}  // namespace uhca::provider
