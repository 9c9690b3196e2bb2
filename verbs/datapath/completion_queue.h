// ibv_poll_cq and ibv_req_notify_cq.
//
// Any number of threads poll without a lock. Each reads CQEs first and then claims them, by a
// compare-and-swap on the doorbell record itself: the record cannot go backwards, and a stalled
// poller keeps no room from the device. The first poller to arrive is the resident, which saves it
// further atomics; those that come while it is there are guests.
#pragma once

#include <chrono>
#include <optional>

#include "hw/doorbell.h"
#include "verbs/datapath/completion.h"
#include "verbs/datapath/failure.h"

namespace uhca::verbs {

// The device reads the first two words. It counts in 24 bits, which a stalled poller could find
// unchanged after a full turn, so the claim also covers a count that does not wrap.
struct alignas(16) CqRecord {
  u32 consumer;
  u32 arm;
  u64 count;
};

struct CqRing {
  mlx5_cqe64* entries = nullptr;
  u64 size = 0;  // a power of two

  void clear() const;

  UHCA_INLINE mlx5_cqe64& at(u64 count) const { return entries[count & (size - 1)]; }

  // The owner bit flips with each lap. Yields the CQE's last byte.
  UHCA_INLINE bool is_ready(u64 count, u8& op_own) const {
    op_own = std::atomic_ref(at(count).op_own).load(std::memory_order_acquire);
    const u8 owner = (count & size) != 0;
    return ((op_own ^ owner) & MLX5_CQE_OWNER_MASK) == 0 && op_own < MLX5_CQE_INVALID << 4;
  }

  // At most `most` entries.
  UHCA_INLINE std::span<mlx5_cqe64> rest_of_lap(u64 count, u32 most) const {
    return {&at(count), std::min<u32>(most, size - (count & (size - 1)))};
  }

  void put(u64 count, const mlx5_cqe64& cqe) const;
};

class WideRing;

struct CompletionQueueLayout {
  const CqRing* ring = nullptr;  // each ring lasts as long as the queue: a poll may be peeking
  CqRecord* record = nullptr;
  hw::Uar uar;
  bool exclusive = false;
  const QueueDirectory* queues = nullptr;
  const KeyDirectory* keys = nullptr;
  const std::atomic<u32>* failure = nullptr;
  WideRing* wide = nullptr;  // `ring` is then its narrow one.
};

class CompletionQueue {
 public:
  using Poll = int(CompletionQueue&, int, ibv_wc*) noexcept;

  explicit CompletionQueue(const CompletionQueueLayout& layout);

  UHCA_INLINE int poll(int count, ibv_wc* wc) { return poll_.get()(*this, count, wc); }

  // `kAsked` says that the device has just been asked for the CQEs that it withheld.
  template <class Doorbell, class Sharing, bool kAsked = false>
  static int poll_as(CompletionQueue& cq, int count, ibv_wc* wc) noexcept {
    const auto withheld = [](u8 op_own) { return !kAsked && Doorbell::withholds(op_own); };
    // In this order: a resize changes the ring before the count.
    const u64 first = cq.consumed();
    const CqRing ring = *cq.ring_.load(std::memory_order_acquire);
    u8 op_own;
    if (!ring.is_ready(first, op_own)) {
      return withheld(op_own) ? cq.poll_withheld<Doorbell, Sharing>(count, wc)
                              : cq.poll_empty<Doorbell>(count, wc);
    }
    const auto many = [&] { return cq.poll_many<Doorbell, Sharing, kAsked>(count, wc); };
    if (u8 next; count != 1 && (count < 1 || ring.is_ready(first + 1, next) || withheld(next)))
      return many();
    const auto one = [&]<Plain kKind>() {
      constexpr bool kWasWithheld = kAsked && kKind == Plain::kReceive;
      return cq.poll_one<Sharing, kKind, kWasWithheld>(ring.at(first), wc, first, op_own);
    };
    return with_plain_kind(op_own, one, many);
  }

  void set_number(u32 number) { number_ = number; }
  void arm(bool solicited_only);
  void note_event() { ++events_; }  // the device takes an arming only once for each event
  u32 events() const { return events_.load(); }

  // The steps of a poll, for ibv_start_poll and its companions.
  bool alone() const { return solitude_.holds(); }
  WideRing* wide_ring() const { return wide_; }
  Gate& residence() { return residence_; }
  const hw::Uar& uar() const { return uar_; }
  bool failed() const { return (failure_->load(std::memory_order_relaxed) & kDeviceFailed) != 0; }

  UHCA_INLINE bool has_entry() const {
    u8 op_own;
    const CqRing& ring = *ring_.load(std::memory_order_acquire);
    if (ring.is_ready(consumed(), op_own)) return true;
    if (!hw::is_withheld(op_own)) [[likely]]
      return false;
    ask_for_withheld(1);
    return ring.is_ready(consumed(), op_own);
  }

  // Returns a copy of the next CQE. No other thread may be polling.
  std::optional<mlx5_cqe64> peek() const;

  // Takes up to `count` completions. `timestamp`, if given, receives that of the last.
  template <class Sharing>
  UHCA_INLINE int take(int count, ibv_wc* wc, bool resident, u64* timestamp = nullptr) {
    if constexpr (!Sharing::kShared) {
      ImmediateEffects effects;
      const u64 first = consumed();
      const int taken = read(first, count, wc, effects, timestamp);
      set_consumed(first + taken);
      return taken;
    } else {
      DeferredEffects::Storage storage;
      for (int taken = 0;;) {
        DeferredEffects effects(storage);
        const u64 first = consumed();
        const int wanted = std::min(count - taken, DeferredEffects::kMaxCompletions);
        const int got = read(first, wanted, wc + taken, effects, timestamp);
        Sharing::at(Step::kPollRead);
        if (got == 0 && consumed() == first) return taken;
        if (!claim(first, first + got)) [[unlikely]]
          continue;
        Sharing::at(Step::kPollClaimed);
        effects.apply(*keys_, resident);
        Sharing::at(Step::kPollRetired);
        taken += got;
        if (taken == count || (got < wanted && effects.has_room())) [[likely]]
          return taken;
      }
    }
  }

  // A dead device writes no more CQEs, so the resident makes up the flush errors.
  [[gnu::cold]] int flush(int count, ibv_wc* wc);

  // Control path. While a CQ is frozen, polls find it empty. False if a poller does not leave.
  bool freeze(std::chrono::milliseconds patience);
  void thaw();

  // These need the CQ frozen.
  void purge(u32 user_index);
  bool move_to(const CqRing* ring);  // after the command; false if the old ring has no resize CQE
  u32 unpolled() const;

 private:
  UHCA_INLINE u64 consumed() const {
    return std::atomic_ref(record_->count).load(std::memory_order_acquire);
  }

  static constexpr u32 consumer_word(u64 count) { return big_endian<u32>(count & 0xffffff); }

  UHCA_INLINE void set_consumed(u64 count) {
    // The device may overwrite the CQEs as soon as it sees the record.
    hw::order_reads_from_device();
    CqRecord* record = record_;
    std::atomic_ref(record->count).store(count, std::memory_order_release);
    std::atomic_ref(record->consumer).store(consumer_word(count), std::memory_order_release);
  }

  UHCA_INLINE bool claim(u64 first, u64 end) {
    __extension__ using Whole = unsigned __int128;
    CqRecord* record = record_;
    const u64 words = __atomic_load_n(reinterpret_cast<u64*>(record), __ATOMIC_RELAXED);
    const u64 advanced = (words & join_words(0, ~0U)) | join_words(consumer_word(end), 0);
    hw::order_reads_from_device();
    return __sync_bool_compare_and_swap(reinterpret_cast<Whole*>(record),
                                        std::bit_cast<Whole>(std::array{words, first}),
                                        std::bit_cast<Whole>(std::array{advanced, end}));
  }

  template <class Effects>
  UHCA_INLINE int read(u64 first, int count, ibv_wc* wc, Effects& effects, u64* timestamp) const {
    const CqRing ring = *ring_.load(std::memory_order_acquire);
    int done = 0;
    for (u8 op_own; done < count && effects.has_room() && ring.is_ready(first + done, op_own);) {
      // The rest of a CQE is valid only once its owner bit has been seen.
      hw::order_reads_from_device();
      const std::span<mlx5_cqe64> lap = ring.rest_of_lap(first + done, count - done);
      const int plain = with_plain_kind(
          op_own, [&]<Plain kKind>() { return read_plain<kKind>(lap, op_own, wc + done, effects); },
          [] { return 0; });
      if (plain == 0) [[unlikely]]
        describe_any(*queues_, *keys_, lap[0], op_own, wc[done], effects);
      done += std::max(plain, 1);
    }
    if (timestamp != nullptr && done != 0)
      *timestamp = big_endian(ring.at(first + done - 1).timestamp);
    return done;
  }

  // Reads for as long as the CQEs are plain and end in the same byte as the first.
  template <Plain kKind, class Effects>
  [[gnu::noinline]] int read_plain(std::span<mlx5_cqe64> cqes, u8 op_own, ibv_wc* wc,
                                   Effects& effects) const {
    Effects local = effects;  // stays in registers
    const QueueDirectory& queues = *queues_;
    mlx5_cqe64* cqe = cqes.data();
    while (describe_plain<kKind>(queues, *keys_, *cqe, op_own, *wc++, local) &&
           ++cqe != std::to_address(cqes.end()) &&
           std::atomic_ref(cqe->op_own).load(std::memory_order_acquire) == op_own) {
      hw::order_reads_from_device();
    }
    effects = local;
    return cqe - cqes.data();
  }

  // The usual poll: one plain completion, no contention. Anything else starts again, the long way.
  template <class Sharing, Plain kKind, bool kWasWithheld>
  [[gnu::noinline]] int poll_one(const mlx5_cqe64& cqe, ibv_wc* wc, u64 first,
                                 u64 op_own) noexcept {
    // The rest of a CQE is valid only once its owner bit has been seen.
    hw::order_reads_from_device();
    if constexpr (!Sharing::kShared) {
      ImmediateEffects effects;
      if (describe_plain<kKind, kWasWithheld>(*queues_, *keys_, cqe, op_own, *wc, effects,
                                              &upcoming_)) [[likely]] {
        set_consumed(first + 1);
        return 1;
      }
    } else if (residence_.try_enter()) [[likely]] {
      Sharing::at(Step::kPollEntered);
      DeferredEffect::Payload payload;
      DeferredEffect effect(payload);
      // A purge or a resize since the peek has moved the count, and the CQE may name a dead queue.
      const bool read =
          consumed() == first && describe_plain<kKind, kWasWithheld>(*queues_, *keys_, cqe, op_own,
                                                                     *wc, effect, &upcoming_);
      Sharing::at(Step::kPollRead);
      if (read && claim(first, first + 1)) [[likely]] {
        Sharing::at(Step::kPollClaimed);
        effect.apply();
        Sharing::at(Step::kPollRetired);
        residence_.leave();
        return 1;
      }
      residence_.leave();
    }
    return poll_entries<Sharing>(1, wc);
  }

  // Takes what is there, and asks for more if the next CQE is withheld.
  template <class Doorbell, class Sharing, bool kAsked>
  [[gnu::noinline]] int poll_many(int count, ibv_wc* wc) noexcept {
    const int taken = poll_entries<Sharing>(count, wc);
    if (kAsked || !Doorbell::withholds(hw::kWithheldCqe) || taken >= count) return taken;
    u8 op_own;
    ring_.load(std::memory_order_acquire)->is_ready(consumed(), op_own);
    if (!Doorbell::withholds(op_own)) return taken;
    return taken + poll_withheld<Doorbell, Sharing>(count - taken, wc + taken);
  }

  template <class Sharing>
  [[gnu::noinline]] int poll_entries(int count, ibv_wc* wc) noexcept {
    if constexpr (!Sharing::kShared) return take<Sharing>(count, wc, true);
    const bool resident = residence_.try_enter();
    if (!resident && !enter_as_guest()) [[unlikely]]
      return 0;
    Sharing::at(Step::kPollEntered);
    const int taken = take<Sharing>(count, wc, resident);
    if (resident) [[likely]] {
      residence_.leave();
    } else {
      --guests_;
    }
    return taken;
  }

  template <class Doorbell>
  UHCA_INLINE int poll_empty(int count, ibv_wc* wc) {
    if (failed()) [[unlikely]]
      return try_flush(count, wc);
    // A program with a large pool of buffers would otherwise miss the cache on each small message.
    if (const u64 buffer = upcoming_.load(std::memory_order_relaxed); buffer != 0) {
      upcoming_.store(0, std::memory_order_relaxed);
      prefetch_to_write(reinterpret_cast<const void*>(buffer % (u64{1} << kAddressBits)),
                        (buffer >> kAddressBits) + 1);
      // The poll that finds the next CQE will look at the one after it too.
      __builtin_prefetch(&ring_.load(std::memory_order_relaxed)->at(consumed() + 1));
    }
    Doorbell::idle(uar_);
    return 0;
  }

  void ask_for_withheld(u32 count) const {
    if (uar_.trap != nullptr) uar_.trap->finish_withheld(number_, count);
  }

  template <class Doorbell, class Sharing>
  [[gnu::noinline]] int poll_withheld(int count, ibv_wc* wc) noexcept {
    ask_for_withheld(count);
    return poll_as<Doorbell, Sharing, true>(*this, count, wc);
  }

  template <class Doorbell, class Sharing>
  static int poll_wide(CompletionQueue& cq, int count, ibv_wc* wc) noexcept;
  bool enter_as_guest();
  [[gnu::cold]] int try_flush(int count, ibv_wc* wc) noexcept;

  Dispatch<Poll> poll_;
  std::atomic<const CqRing*> ring_;
  CqRecord* record_;
  const QueueDirectory* queues_;
  const KeyDirectory* keys_;
  const std::atomic<u32>* failure_;
  std::atomic<u64> upcoming_{0};  // a guess at the next receive buffer
  Solitude solitude_;
  Gate residence_;
  std::atomic<bool> frozen_{false};
  std::atomic<u32> guests_{0};
  hw::Uar uar_;
  u32 number_ = 0;
  std::atomic<u32> events_{0};
  WideRing* wide_;
};

}  // namespace uhca::verbs
