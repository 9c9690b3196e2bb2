// A UAR page and the two ways to ring it. The datapath is instantiated once for each.
#pragma once

#include <linux/futex.h>

#include "base/types.h"

namespace uhca::hw {

inline constexpr u32 kUarCqDoorbell = 0x20;
inline constexpr u32 kUarEqArm = 0x40;
inline constexpr u32 kUarEqUpdate = 0x48;
inline constexpr u32 kUarSendDoorbell = 0x800;  // the first BlueFlame register

// The last byte of a CQE that a device behind a UarTrap will make valid when it is asked to. Its
// opcode is the invalid one, so to a poller it is no CQE yet. The low two bits are the device's.
inline constexpr u8 kWithheldCqe = 0xfc;
constexpr bool is_withheld(u8 op_own) { return op_own >= kWithheldCqe; }

// Where a CQ's completion event is. A channel's state is the greatest of its CQs' states.
enum class EventState : u8 {
  kNone,
  kReady,      // UarTrap::take_event() should find it.
  kInChannel,  // It has gone through the EQ, and the driver has yet to read it.
  kByEqOnly,   // The next one will go that way.
};

// A thread sleeps on both of these futexes.
struct EventSleep {
  futex_waitv event;
  futex_waitv failure;  // It is a DeathFlag's.
};

// A UAR page whose writes are calls. Values are the bytes of the store, already big-endian.
class UarTrap {
 public:
  virtual void write64(u32 offset, u64 stored) noexcept = 0;
  virtual void write32(u32 offset, u32 stored) noexcept = 0;
  virtual void idle() noexcept = 0;
  // Makes valid those of the next `wanted` CQEs that are withheld.
  virtual void finish_withheld(u32 /*cq*/, u32 /*wanted*/) noexcept {}
  // Nobody will read the time in this CQ's entries unless it is watched, so the device may save
  // itself a look at the clock.
  virtual void omit_timestamps(CqNumber /*cq*/) noexcept {}

  // A thread that would block on a completion channel may wait for the device itself, whose events
  // for the CQ then skip the EQ until stop_awaiting(). The driver has read `from_eq` others. With a
  // `sleep`, which this fills in, the thread starts to wait in that way.
  virtual EventState look_for_event(CqNumber /*cq*/, u32 /*from_eq*/,
                                    EventSleep* /*sleep*/) noexcept {
    return EventState::kByEqOnly;
  }
  virtual bool take_event(CqNumber /*cq*/) noexcept { return false; }
  virtual void stop_awaiting(CqNumber /*cq*/) noexcept {}  // This wakes nobody.

  // A program that builds its own WQEs makes no call, and stores to this page instead. The device
  // sees those stores only for the queues that it has been told to watch, and withholds none of
  // their CQEs.
  virtual u8* watched_page() noexcept { return nullptr; }
  virtual void watch(QpNumber /*qp*/) noexcept {}
  virtual void watch(CqNumber /*cq*/) noexcept {}

 protected:
  ~UarTrap() = default;
};

// Exactly one of `page` and `trap` is set.
struct Uar {
  u32 index = 0;
  u8* page = nullptr;
  UarTrap* trap = nullptr;

  // These two are for a program that rings the doorbells of a QP or a CQ by itself.
  u8* page_for_program() const { return trap != nullptr ? trap->watched_page() : page; }
  void hand_to_program(auto queue) const {
    if (trap != nullptr) trap->watch(queue);
  }
};

struct MappedDoorbell {
  static void write64(const Uar& uar, u32 offset, u64 stored) {
    *reinterpret_cast<volatile u64*>(uar.page + offset) = stored;
  }
  static void write32(const Uar& uar, u32 offset, u32 stored) {
    *reinterpret_cast<volatile u32*>(uar.page + offset) = stored;
  }
  static void idle(const Uar& /*uar*/) {}
  static constexpr bool withholds(u8 /*op_own*/) { return false; }
};

struct TrappedDoorbell {
  static void write64(const Uar& uar, u32 offset, u64 stored) { uar.trap->write64(offset, stored); }
  static void write32(const Uar& uar, u32 offset, u32 stored) { uar.trap->write32(offset, stored); }
  // For a poll that found nothing: the device may resume the stalled work of this UAR's queues.
  static void idle(const Uar& uar) { uar.trap->idle(); }
  static constexpr bool withholds(u8 op_own) { return is_withheld(op_own); }
};

// Calls `action` with the doorbell type that suits `uar`.
template <class Action>
decltype(auto) with_doorbell(const Uar& uar, Action action) {
  return uar.trap != nullptr ? action(TrappedDoorbell{}) : action(MappedDoorbell{});
}

}  // namespace uhca::hw
