// The inspector's record of a request, from its post until the program polls its completion.
// Everything in this folder runs under the ProcessLock, and so cannot call malloc.
#pragma once

#include <fmt/format.h>

#include "hw/inspector.h"
#include "model/memory/program/range.h"

namespace uhca::model {

// Whom a finding blames.
struct Culprit {
  hw::InspectedDriver* driver = nullptr;
  hw::ReceiveQueueId queue;  // A send queue is named as its QP's receive queue is.
  std::optional<u64> wr_id;
  hw::Deed post;

  template <class... Args>
  void report(hw::Misuse kind, fmt::format_string<Args...> format, Args&&... args) const {
    report_formatted(kind, {post}, format, fmt::make_format_args(args...));
  }
  // This is for a misuse that took two calls.
  template <class... Args>
  void report(hw::Misuse kind, const hw::Deed& at_fault, const hw::Deed& earlier,
              fmt::format_string<Args...> format, Args&&... args) const {
    report_formatted(kind, {at_fault, earlier}, format, fmt::make_format_args(args...));
  }

 private:
  void report_formatted(hw::Misuse kind, const std::array<hw::Deed, 2>& deeds,
                        fmt::string_view format, fmt::format_args args) const;
};

struct Work : Culprit {
  // What the card does with the request's buffer.
  enum class Role : u8 {
    kSource,   // It reads it.
    kResult,   // It puts the result of a READ or an atomic there.
    kReceive,  // It puts a message there.
  };

  struct Piece {
    Range memory;
    u32 lkey;
  };

  const char* name = "request";  // An example is "SEND".
  Role role = Role::kSource;
  u64 ordinal = 0;  // The queue had this many requests before.
  OwnVector<Piece> pieces;
};

// Finds requests by the memory that they name. It keeps pointers to them.
class WorkIndex {
 public:
  void add(Range range, Work& work) { entries_.insert(entry(range, work)); }
  void remove(Range range, Work& work) { entries_.erase(entry(range, work)); }

  enum class Among : u8 { kAll, kNewest };  // Several requests may name the very same range.

  // Returns a request that overlaps the range and that `wanted` accepts, or null.
  template <class Wanted>
  Work* find(Range range, Among among, Wanted wanted) const {
    for (auto next = entries_.begin(); next != entries_.end();) {
      const int log_size = next->log_size;
      const u64 earliest = range.start - std::min(range.start, u64{1} << log_size);
      next = entries_.lower_bound({log_size, earliest});
      while (next != entries_.end() && next->log_size == log_size && next->start < range.end) {
        const bool overlaps = range.overlaps({next->start, next->end});
        if (overlaps && wanted(*next->work)) return next->work;
        next = overlaps && among == Among::kAll
                   ? std::next(next)
                   : entries_.lower_bound({log_size, next->start, next->end + 1});
      }
      next = entries_.lower_bound({log_size + 1});
    }
    return nullptr;
  }

 private:
  // Ranges are sorted by size first, so a search knows how far before its own each can start.
  struct Entry {
    int log_size = 0;
    u64 start = 0;
    u64 end = 0;
    u64 age = 0;
    Work* work = nullptr;

    auto operator<=>(const Entry&) const = default;
  };

  static Entry entry(Range range, Work& work) {
    return {static_cast<int>(std::bit_width(range.size())), range.start, range.end, ~work.ordinal,
            &work};
  }

  OwnSet<Entry> entries_;
};

}  // namespace uhca::model
