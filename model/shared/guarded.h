// Stores that happen only while a lease lasts, even if the thread is stopped between the check and
// the store and resumed an hour later.
//
// Each function is one restartable sequence (rseq(2)): the check, then the stores. If the kernel
// takes the thread off the CPU anywhere inside, the thread resumes at the abort label instead. So a
// thread whose lease has been revoked, and which is then seen not running, will store no more.
#pragma once

#include <atomic>
#include <cstring>

#include "base/inline.h"
#include "base/types.h"

namespace uhca::model {

struct Guard {
  const std::atomic<u64>* lease = nullptr;  // This is zero once the lease has been revoked.
  u64* sequence = nullptr;                  // This is the thread's rseq_cs field.
};

enum class Guarded : u8 { kDone, kRevoked, kInterrupted };

#if defined(__x86_64__)

inline constexpr bool kHasRestartableSequences = true;

// Label 1 starts the sequence, 2 follows its last store, 3 describes it and 4 is where it aborts.
// The kernel wants glibc's signature before an abort label.
#define UHCA_GUARD_BEGIN                                           \
  ".pushsection __rseq_cs, \"aw?\"\n.balign 32\n"                  \
  "3: .long 0, 0\n.quad 1f, 2f - 1f, 4f\n.popsection\n"            \
  ".pushsection __rseq_failure, \"ax?\"\n.byte 0x0f, 0xb9, 0x3d\n" \
  ".long 0x53053053\n4: jmp %l[interrupted]\n.popsection\n"        \
  "leaq 3b(%%rip), %%rax\nmovq %%rax, (%[sequence])\n"             \
  "1: cmpq $0, (%[lease])\nje %l[revoked]\n"
#define UHCA_GUARDED(body, ...)                                                    \
  asm goto(UHCA_GUARD_BEGIN body "\n2:"                                            \
           :                                                                       \
           : [sequence] "r"(guard.sequence), [lease] "r"(guard.lease), __VA_ARGS__ \
           : "memory", "cc", "rax", UHCA_GUARD_CLOBBERS                            \
           : revoked, interrupted);                                                \
  return Guarded::kDone;                                                           \
  revoked:                                                                         \
  return Guarded::kRevoked;                                                        \
  interrupted:                                                                     \
  return Guarded::kInterrupted

#define UHCA_GUARD_CLOBBERS "xmm0"

UHCA_INLINE Guarded guarded_store(const Guard& guard, void* to, u64 value) {
  UHCA_GUARDED("movq %[value], (%[to])", [to] "r"(to), [value] "r"(value));
}

// These two store consecutive words, in order.
UHCA_INLINE Guarded guarded_store_two(const Guard& guard, void* to, u64 a, u64 b) {
  UHCA_GUARDED("movq %[a], (%[to])\nmovq %[b], 8(%[to])", [to] "r"(to), [a] "r"(a), [b] "r"(b));
}

UHCA_INLINE Guarded guarded_store_four(const Guard& guard, void* to, u64 a, u64 b, u64 c, u64 d) {
  UHCA_GUARDED(
      "movq %[a], (%[to])\nmovq %[b], 8(%[to])\nmovq %[c], 16(%[to])\nmovq %[d], 24(%[to])",
      [to] "r"(to), [a] "r"(a), [b] "r"(b), [c] "r"(c), [d] "r"(d));
}

// Stores `value` if `*to` is still `expected`, and otherwise returns kInterrupted.
UHCA_INLINE Guarded guarded_exchange(const Guard& guard, u64* to, u64 expected, u64 value) {
  asm goto(UHCA_GUARD_BEGIN
           "movq %[expected], %%rax\nlock cmpxchgq %[value], (%[to])\n2: jne %l[interrupted]"
           :
           : [sequence] "r"(guard.sequence), [lease] "r"(guard.lease), [to] "r"(to),
             [expected] "r"(expected), [value] "r"(value)
           : "memory", "cc", "rax"
           : revoked, interrupted);
  return Guarded::kDone;
revoked:
  return Guarded::kRevoked;
interrupted:
  return Guarded::kInterrupted;
}

#undef UHCA_GUARD_CLOBBERS
#define UHCA_GUARD_CLOBBERS "r11"

// The copies go in order of address, so the last byte lands last.
UHCA_INLINE Guarded guarded_copy_1_to_7(const Guard& guard, u8* to, const u8* from, u64 size) {
  UHCA_GUARDED(
      "xorl %%eax, %%eax\n"
      "jmp 6f\n"
      "5: movb (%[from], %%rax), %%r11b\nmovb %%r11b, (%[to], %%rax)\nincq %%rax\n"
      "6: cmpq %[last], %%rax\njb 5b\n"
      "movb (%[from], %%rax), %%r11b\nmovb %%r11b, (%[to], %%rax)",
      [to] "r"(to), [from] "r"(from), [last] "r"(size - 1));
}

#undef UHCA_GUARD_CLOBBERS
#define UHCA_GUARD_CLOBBERS "xmm0"

UHCA_INLINE Guarded guarded_copy_8_to_16(const Guard& guard, u8* to, const u8* from, u64 size) {
  UHCA_GUARDED(
      "testq %[last], %[last]\njz 5f\n"
      "movq (%[from]), %%rax\nmovq %%rax, (%[to])\n"
      "5: movq (%[from], %[last]), %%rax\nmovq %%rax, (%[to], %[last])",
      [to] "r"(to), [from] "r"(from), [last] "r"(size - 8));
}

UHCA_INLINE Guarded guarded_copy_over_16(const Guard& guard, u8* to, const u8* from, u64 size) {
  UHCA_GUARDED(
      "xorl %%eax, %%eax\n"
      "5: movups (%[from], %%rax), %%xmm0\nmovups %%xmm0, (%[to], %%rax)\n"
      "addq $16, %%rax\ncmpq %[last], %%rax\njb 5b\n"
      "movups (%[from], %[last]), %%xmm0\nmovups %%xmm0, (%[to], %[last])",
      [to] "r"(to), [from] "r"(from), [last] "r"(size - 16));
}

template <u64 kSize>
  requires(kSize % 16 == 0)
UHCA_INLINE Guarded guarded_copy_fixed(const Guard& guard, void* to, const void* from) {
  UHCA_GUARDED(
      ".set .Luhca_at, 0\n.rept %c[count]\n"
      "movups .Luhca_at(%[from]), %%xmm0\nmovups %%xmm0, .Luhca_at(%[to])\n"
      ".set .Luhca_at, .Luhca_at + 16\n.endr",
      [to] "r"(to), [from] "r"(from), [count] "i"(kSize / 16));
}

#undef UHCA_GUARD_CLOBBERS
#define UHCA_GUARD_CLOBBERS "xmm0", "xmm1", "xmm2", "xmm3"

// `size` is a multiple of 64.
UHCA_INLINE Guarded guarded_copy_lines(const Guard& guard, u8* to, const u8* from, u64 size) {
  UHCA_GUARDED(
      "xorl %%eax, %%eax\n"
      ".p2align 6\n"  // The loop is slower if it lies across two cache lines.
      "5: movups (%[from], %%rax), %%xmm0\nmovups 16(%[from], %%rax), %%xmm1\n"
      "movups 32(%[from], %%rax), %%xmm2\nmovups 48(%[from], %%rax), %%xmm3\n"
      "movups %%xmm0, (%[to], %%rax)\nmovups %%xmm1, 16(%[to], %%rax)\n"
      "movups %%xmm2, 32(%[to], %%rax)\nmovups %%xmm3, 48(%[to], %%rax)\n"
      "addq $64, %%rax\ncmpq %[size], %%rax\njb 5b",
      [to] "r"(to), [from] "r"(from), [size] "r"(size));
}

#undef UHCA_GUARD_CLOBBERS
#define UHCA_GUARD_CLOBBERS "rdi", "rsi", "rcx"

// This is the fastest for long runs, but it stores in no order.
UHCA_INLINE Guarded guarded_copy_unordered(const Guard& guard, u8* to, const u8* from, u64 size) {
  UHCA_GUARDED("movq %[to], %%rdi\nmovq %[from], %%rsi\nmovq %[size], %%rcx\nrep movsb",
               [to] "r"(to), [from] "r"(from), [size] "r"(size));
}

#undef UHCA_GUARD_CLOBBERS
#undef UHCA_GUARDED
#undef UHCA_GUARD_BEGIN

UHCA_INLINE Guarded guarded_copy_short(const Guard& guard, u8* to, const u8* from, u64 size) {
  if (size - 8 <= 8) [[likely]]
    return guarded_copy_8_to_16(guard, to, from, size);
  return size > 16 ? guarded_copy_over_16(guard, to, from, size)
                   : guarded_copy_1_to_7(guard, to, from, size);
}

UHCA_INLINE Guarded guarded_copy(const Guard& guard, u8* to, const u8* from, u64 size) {
  if (size > 512) {
    const u64 body = align_down(size - 17, 64);
    const Guarded result = size <= 2048 ? guarded_copy_lines(guard, to, from, body)
                                        : guarded_copy_unordered(guard, to, from, body);
    if (result != Guarded::kDone) return result;
    to += body;
    from += body;
    size -= body;
  }
  return guarded_copy_short(guard, to, from, size);
}

#else

// Without the sequences a client copies by a system call that can be revoked (Worker::copy).
inline constexpr bool kHasRestartableSequences = false;

UHCA_INLINE Guarded guarded_store(const Guard& guard, void* to, u64 value) {
  if (guard.lease->load() == 0) return Guarded::kRevoked;
  std::atomic_ref(*static_cast<u64*>(to)).store(value, std::memory_order_release);
  return Guarded::kDone;
}

UHCA_INLINE Guarded guarded_exchange(const Guard& guard, u64* to, u64 expected, u64 value) {
  if (guard.lease->load() == 0) return Guarded::kRevoked;
  return std::atomic_ref(*to).compare_exchange_strong(expected, value) ? Guarded::kDone
                                                                       : Guarded::kInterrupted;
}

UHCA_INLINE Guarded guarded_copy(const Guard& guard, u8* to, const u8* from, u64 size) {
  if (guard.lease->load() == 0) return Guarded::kRevoked;
  std::memmove(to, from, size - 1);
  std::atomic_ref(to[size - 1]).store(from[size - 1], std::memory_order_release);
  return Guarded::kDone;
}

UHCA_INLINE Guarded guarded_copy_short(const Guard& guard, u8* to, const u8* from, u64 size) {
  return guarded_copy(guard, to, from, size);
}

UHCA_INLINE Guarded guarded_store_two(const Guard& guard, void* to, u64 a, u64 b) {
  const Guarded first = guarded_store(guard, to, a);
  return first == Guarded::kDone ? guarded_store(guard, static_cast<u64*>(to) + 1, b) : first;
}

UHCA_INLINE Guarded guarded_store_four(const Guard& guard, void* to, u64 a, u64 b, u64 c, u64 d) {
  const Guarded first = guarded_store_two(guard, to, a, b);
  return first == Guarded::kDone ? guarded_store_two(guard, static_cast<u64*>(to) + 2, c, d)
                                 : first;
}

template <u64 kSize>
Guarded guarded_copy_fixed(const Guard& guard, void* to, const void* from) {
  return guarded_copy(guard, static_cast<u8*>(to), static_cast<const u8*>(from), kSize);
}

#endif

}  // namespace uhca::model
