// The engine on an arena of its own, with no daemon, firmware or driver. This class stands in for
// them.
#pragma once

#include <memory>
#include <vector>

#include "model/transport/doorbell.h"

namespace uhca::test {

// Messages move within the adapter's own memory, which needs no page table. This key covers it all.
inline constexpr u32 kMemoryKey = 0x1000;
// This is well past the streak that earns a bias for the first time.
inline constexpr u32 kLongStreak = 300;

struct BareWork {
  u8 opcode = MLX5_OPCODE_SEND;
  u32 length = 8;
  u64 local = 0;
  u64 remote = 0;
  u32 lkey = kMemoryKey;
  u32 rkey = kMemoryKey;
  u8 flags = MLX5_WQE_CTRL_CQ_UPDATE;
};

struct BareCompletion {
  u8 opcode;
  u8 syndrome;
  u16 counter;
  u32 qp;
};

class BareEngine {
 public:
  explicit BareEngine(bool daemon_forces_barriers = true);

  model::AdapterState& adapter() const { return *adapter_; }
  Bytes memory() const { return adapter_->device_memory; }

  // Every worker belongs to the calling thread, and stands for a thread of its own.
  std::unique_ptr<model::Worker> create_worker(bool accepts_barriers = true) const;
  // Does what the daemon does to a worker whose thread is stopped or dead.
  void revoke(model::Worker& worker) const;

  u32 create_key(u64 length);
  model::Cq& create_cq();
  model::Srq& create_srq(bool xrc = false);
  // Makes an RC QP that is connected to itself by a clean path. It has one CQ, a new one by
  // default.
  model::Qp& create_qp(model::Cq* cq = nullptr, model::Srq* srq = nullptr);
  model::Cq& cq_of(const model::Qp& qp) const { return adapter_->cq(qp.config.send_cq); }
  // Does what the daemon does to take a QP through RESET and back to RTS.
  void reconnect(model::Qp& qp, u32 psn, model::Worker& stopped) const;

  // These do what a driver does. A receive goes to the QP's SRQ if it has one.
  void post_receive(model::Qp& qp, u64 address = 0, u32 length = 8) const;
  void post_receive(model::Srq& srq, u64 address = 0, u32 length = 8) const;
  void post(model::Qp& qp, const BareWork& work = {}) const;
  void ring(model::Worker& worker, model::Qp& qp) const;
  std::vector<BareCompletion> poll(model::Cq& cq) const;
  // Has the QP send itself messages, and polls their completions.
  void exchange(model::Worker& worker, model::Qp& qp, u32 messages) const;

 private:
  model::ArenaAddress allocate_page();
  u32 advance_record(const model::Record& record, u32 index) const;

  std::unique_ptr<model::Arena> arena_;
  model::AdapterState* adapter_ = nullptr;
  u32 objects_ = 1;
  u32 keys_ = kMemoryKey >> 8;
  u64 pages_ = 0;
};

inline u32 expected_psn(const model::Qp& qp) { return qp.sequence.load().psn(); }
inline bool is_biased(const model::Qp& qp) { return (qp.send.holder.load() & model::kBiased) != 0; }
inline bool is_biased(const model::Claim& claim) { return claim.word.load().holder() != 0; }

}  // namespace uhca::test
