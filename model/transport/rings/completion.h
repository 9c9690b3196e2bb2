// Writing CQEs.
#pragma once

#include <infiniband/mlx5dv.h>

#include "hw/doorbell.h"
#include "model/memory/dma.h"
#include "model/shared/claim.h"

namespace uhca::model {

inline constexpr u8 kSolicitedCqe = 2;  // in its last byte

// The last two bytes of a CQE that the driver is not to see yet (stage.h). The first keeps the true
// last byte, and the second its owner and solicited bits.
constexpr u16 withheld_ending(u8 op_own) { return op_own << 8 | hw::kWithheldCqe | op_own; }

// Whether an entry with this last byte belongs to the lap with this owner bit.
constexpr bool is_written(u8 op_own, u8 owner_bit) {
  return (op_own & MLX5_CQE_OWNER_MASK) == owner_bit &&
         (op_own >> 4 != MLX5_CQE_INVALID || hw::is_withheld(op_own));
}

// A CQE as a ring of 128-byte entries holds it. A ring of 64-byte entries has only `cqe`.
struct alignas(64) Completion {
  std::array<u8, 64> data;
  mlx5_cqe64 cqe;

  void start(u8 opcode, u32 user_index, u8 wqe_opcode, u32 qp, u16 wqe_counter) {
    cqe = {};
    cqe.srqn_uidx = big_endian(user_index);
    cqe.sop_drop_qpn = big_endian(u32{wqe_opcode} << 24 | qp);
    cqe.wqe_counter = big_endian(wqe_counter);
    cqe.op_own = opcode << 4;
  }

  // Marks the CQE as carrying a message of up to 64 bytes, and returns where that goes.
  u8* scatter(u32 length) {
    cqe.op_own |= length <= 32 ? MLX5_INLINE_SCATTER_32 : MLX5_INLINE_SCATTER_64;
    if (length <= 32) return writable_bytes_of(cqe).data();
    data = {};
    return data.data();
  }

  void set_syndrome(u8 syndrome) {
    writable_bytes_of(cqe)[offsetof(mlx5_err_cqe, syndrome)] = syndrome;
  }
};

// How many CQEs before `producer` the poller has yet to take.
constexpr u32 unpolled(u32 producer, u32 consumed) { return (producer - consumed) & kCounterMask; }

// Adds one CQE: open(), then publish() or close().
class CqWriter {
 public:
  CqWriter(Worker& worker, AdapterState& adapter, Cq& cq)
      : worker_(worker), adapter_(adapter), cq_(cq) {}

  // Takes the claim, and finishes what its last holder left.
  Step open();
  Step close() { return release(worker_, cq_.claim, producer_); }

  // Makes the CQE visible, applies `commit` to its QP and releases or keeps the claim. After kDone
  // all of that will happen, whatever becomes of this worker. After anything else none of it has.
  Step publish(Completion& completion, const ReceiveCommit& commit, bool solicited,
               bool withhold = false);

  // kEmpty unless the poller is fewer than 2 to the `log_entries` CQEs behind.
  Step check_unpolled(u32 log_entries);

  // The end of publish(), for a caller that has written the CQE and applied its commit itself.
  void conclude(bool solicited);

  u32 producer() const { return producer_; }

 private:
  [[gnu::noinline]] static Step recover(Worker& worker, AdapterState& adapter, Cq& cq);
  Step recover();
  Step make_room();
  Step finish(const ReceiveCommit& commit);
  u64 slot_offset(u32 index) const;
  u8 owner_bit() const { return producer_ >> cq_.config.log_size & 1; }

  Worker& worker_;
  AdapterState& adapter_;
  Cq& cq_;
  u32 producer_ = 0;
};

// Has the daemon look at a CQ, SRQ or QP now.
template <u32 kSize>
[[gnu::noinline]] void alert(Worker& worker, const AdapterState& adapter, Bitmap<kSize>& alerted,
                             u32 number) {
  alerted.add(number);
  worker.fabric().alerted.add(adapter.index);
  worker.wake_daemon();
}

// Whether an armed CQ owes its event.
bool event_due(const Cq& cq, Arming arming, u32 producer);

// A CQ doorbell. `stored` holds the bytes of the store.
void arm_cq(Worker& worker, AdapterState& adapter, u32 uar, u64 stored);

}  // namespace uhca::model
