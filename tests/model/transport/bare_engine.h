// The engine on an arena of its own, with no daemon, firmware or driver. The fixture stands in for
// them, and is the only part of the race tests that knows how the engine's objects are laid out.
#pragma once

#include <memory>

#include "model/shared/worker.h"

namespace uhca::test {

class BareEngine {
 public:
  explicit BareEngine(bool daemon_forces_barriers = true);

  model::AdapterState& adapter() const { return *adapter_; }

  // Every worker belongs to the calling thread, and stands for a thread of its own.
  std::unique_ptr<model::Worker> create_worker(bool accepts_barriers = true) const;

  // Does what the daemon does to a worker whose thread is stopped or dead.
  void withdraw_permit(model::Worker& worker) const;

  model::Cq& create_cq();
  model::Srq& create_xrc_srq();
  model::Qp& create_xrc_target();
  model::Qp& create_qp();  // It is an RC QP that is connected to itself.

  // Does what the daemon does to take a QP through RESET and back to RTS.
  void reconnect(model::Qp& qp, u32 psn, model::Worker& stopped) const;
  static u32 expected_psn(const model::Qp& qp);

  // These write a queue and its record, as a driver does. A SEND has 8 bytes and is not signalled.
  void post_receive(model::Qp& qp) const;
  void post_receive(model::Srq& srq) const;
  void post_send(model::Qp& qp) const;
  void ring(model::Worker& worker, model::Qp& qp) const;

  // Enters the engine as the QP's runner, and stays there.
  bool start_running(model::Worker& worker, model::Qp& qp) const;

  // Hands the QP's responder a WRITE of no bytes.
  void write_nothing(model::Worker& worker, model::Qp& qp, u32 psn) const;

  // Takes the SRQ's next WQE for the QP, and completes it. Returns the WQE's index.
  u16 consume_receive(model::Worker& worker, model::Qp& qp, model::Srq& srq) const;

  // Adds a receive's CQE, which is an error or else solicited, to a CQ.
  void complete(model::Worker& worker, model::Qp& qp, model::Cq& cq, bool error) const;
  u32 visible_completions(const model::Cq& cq) const;

  // Whether the daemon would send the event of a CQ that was armed for solicited completions.
  bool owes_solicited_event(model::Worker& daemon, model::Cq& cq) const;

  // These do what the daemon does before it uses a queue that a client may have held.
  bool take_over(model::Worker& daemon, model::Qp& qp) const;
  void settle(model::Worker& daemon, model::Srq& srq) const;

  static bool is_kept(const model::Qp& qp);
  static bool is_kept(const model::Cq& cq);

 private:
  model::ArenaAddress allocate_page();
  u32 advance_record(const model::Record& record, u32 index) const;

  std::unique_ptr<model::Arena> arena_;
  model::AdapterState* adapter_ = nullptr;
  u32 objects_ = 1;
  u64 pages_ = 0;
};

}  // namespace uhca::test
