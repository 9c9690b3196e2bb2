#pragma once

#include <array>
#include <atomic>
#include <bit>

#include "base/types.h"

namespace uhca::model {

// A set of small numbers that many processes add to, and that is cheap to scan when nearly empty.
template <u32 kSize>
class Bitmap {
 public:
  void add(u32 number) {
    set(words_[number / 64], number % 64);
    set(summary_[number / 4096], number / 64 % 64);
  }

  void remove(u32 number) { words_[number / 64].fetch_and(~(u64{1} << number % 64)); }

  // Visits the members and leaves them in the set.
  template <class Visitor>
  void for_each(Visitor visit) const {
    for (u32 group = 0; group < summary_.size(); ++group) {
      each_bit(summary_[group].load(), group,
               [&](u32 word) { each_bit(words_[word].load(), word, visit); });
    }
  }

  // The least member that is at least `number`, or kSize.
  u32 first_from(u32 number) const {
    for (u32 word = number / 64; word < words_.size();) {
      const u64 bits = words_[word].load() & ~u64{0} << (word == number / 64 ? number % 64 : 0);
      if (bits != 0) return word * 64 + std::countr_zero(bits);
      const u64 later = summary_[word / 64].load() >> word % 64 >> 1;
      word = later != 0 ? word + 1 + std::countr_zero(later) : align_up(word + 1, 64);
    }
    return kSize;
  }

  // Visits the members and takes them out.
  template <class Visitor>
  void drain(Visitor visit) {
    u64 any = 0;
    for (const auto& group : summary_) any |= group.load();
    if (any == 0) return;
    for (u32 group = 0; group < summary_.size(); ++group) {
      each_bit(take(summary_[group]), group,
               [&](u32 word) { each_bit(take(words_[word]), word, visit); });
    }
  }

  // Finishes an add() whose caller died or stopped halfway, and forgets words that have emptied.
  void repair() {
    for (auto& group : summary_) take(group);
    for (u32 word = 0; word < words_.size(); ++word) {
      if (words_[word].load() != 0) set(summary_[word / 64], word % 64);
    }
  }

 private:
  static void set(std::atomic<u64>& word, u32 bit) { word.fetch_or(u64{1} << bit); }
  static u64 take(std::atomic<u64>& word) { return word.load() == 0 ? 0 : word.exchange(0); }

  template <class Visitor>
  static void each_bit(u64 bits, u32 index, const Visitor& visit) {
    for (; bits != 0; bits &= bits - 1) visit(index * 64 + std::countr_zero(bits));
  }

  std::array<std::atomic<u64>, (kSize + 4095) / 4096> summary_;
  std::array<std::atomic<u64>, (kSize + 63) / 64> words_;
};

}  // namespace uhca::model
