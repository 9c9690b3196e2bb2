#include "model/strict/inspector.h"

#include "model/strict/inspection.h"
#include "model/strict/ordering.h"
#include "model/strict/reading.h"
#include "model/transport/doorbell.h"

namespace uhca::model {
namespace {

u32 qp_in(const mlx5_cqe64& cqe) { return big_endian(cqe.sop_drop_qpn) & 0xffffff; }

bool is_flush(const mlx5_cqe64& cqe) {
  return cqe.op_own >> 4 == MLX5_CQE_RESP_ERR &&
         std::bit_cast<mlx5_err_cqe>(cqe).syndrome == MLX5_CQE_SYNDROME_WR_FLUSH_ERR;
}

class ContextInspector final : public hw::Inspector {
 public:
  ContextInspector(Attachment& attachment, AdapterState& adapter, hw::InspectedDriver& driver,
                   u64 seed) {
    const ProcessLock lock;
    inspection_ = &Inspection::of_this_process(seed);
    record_.emplace(attachment, adapter, driver);
    inspection_->contexts.emplace(&driver, &*record_);
  }

  ~ContextInspector() override {
    const ProcessLock lock;
    inspection_->attempt([&] {
      inspection_->conclude(*record_, false);
      for (auto& [number, qp] : record_->qps) sends().forget(qp);
      for (auto& [key, receive] : record_->receives) loans().end(receive);
    });
    inspection_->contexts.erase(&record_->driver);
    record_.reset();
  }

  void add_qp(QpNumber number, u32 depth, bool orders_events) override {
    inspect([&](Worker&) {
      Qp& qp = record_->adapter.qp(number);
      std::construct_at(&qp.strictness)->window = record_->attachment.window();
      record_->qps.emplace(raw(number), SendRecord{record_->driver, record_->adapter, qp,
                                                   inspection_->qps_made++, depth, orders_events});
      qp.strict.store(true);
    });
  }

  void changing_qp(QpNumber qp, bool ends) override {
    inspect(qp, [&](Worker& worker, SendRecord& record) {
      if (ends) sends().check_buffers(worker, record, 0);
      sends().release_all(worker);
    });
  }

  void reset_qp(QpNumber qp) override {
    inspect(qp, [&](Worker&, SendRecord& record) {
      forget(record);
      record.qp.strictness.allowance.store({});
    });
  }

  void remove_qp(QpNumber qp) override {
    changing_qp(qp, true);
    inspect(qp, [&](Worker&, SendRecord& record) {
      record.qp.strict.store(false);
      forget(record);
      record_->qps.erase(raw(qp));
    });
  }

  void remove_srq(SrqNumber srq) override {
    inspect([&](Worker&) { forget_receives({true, raw(srq)}); });
  }

  void deregistering(u32 lkey, ConstBytes memory) override {
    const auto uses_key = [&](const Work& work) {
      return work.driver == &record_->driver &&
             std::ranges::count(work.pieces, lkey, &Work::Piece::lkey) != 0;
    };
    inspect([&](Worker& worker) {
      inspection_->take_back(Range::of(memory), uses_key, hw::Misuse::kDeregisteredBuffer,
                             "deregistered");
      sends().release_all(worker);
    });
  }

  void posted_send(QpNumber qp, u16 start, u16 end, u64 wr_id, const hw::CallSite& site) override {
    // A forked child cannot use its parent's records, and its requests must not wait for them.
    if (process_identity() != owner_) {
      Qp& unpaced = record_->adapter.qp(qp);
      unpaced.strict.store(false);
      return stall(record_->attachment.worker(), record_->adapter, unpaced);
    }
    inspect(qp, [&](Worker& worker, SendRecord& record) {
      Inspection::report_lost_receives(*record_, raw(qp));
      Send send;
      static_cast<Culprit&>(send) = {&record.driver, {false, raw(qp)}, wr_id, {"posted", site}};
      send.start = start;
      send.end = end;
      sends().post(worker, record, std::move(send));
    });
  }

  void inlining(QpNumber qp, u64 wr_id, ConstBytes data) override {
    if (!may_be_of_interest(Range::of(data))) return;
    inspect(qp, [&](Worker&, SendRecord& record) {
      if (record.is_live())
        check_inline_order(loans(), {&record.driver, {false, raw(qp)}, wr_id}, Range::of(data));
    });
  }

  void posted_receive(hw::ReceiveQueueId queue, u16 counter, const ibv_recv_wr& request,
                      const hw::CallSite& site) override {
    inspect([&](Worker& worker) {
      LentReceive& receive = record_->receives[{queue, counter}];
      loans().end(receive);  // An SRQ's WQE comes back unseen when a QP is destroyed.
      static_cast<Culprit&>(receive) = {&record_->driver, queue, request.wr_id, {"posted", site}};
      receive.name = "receive";
      receive.role = Work::Role::kReceive;
      receive.loss.reset();
      lend(worker, receive, {request.sg_list, static_cast<size_t>(request.num_sge)});
    });
  }

  void polling(CqNumber cq) override {
    if (inspection_->idle && !record_->has_news()) return;
    inspect([&](Worker& worker) {
      for (auto next = record_->qps_with_losses.begin(); next != record_->qps_with_losses.end();) {
        const u32 qp = *next++;
        if (record_->adapter.qps[qp].config.receive_cq == cq)
          Inspection::report_lost_receives(*record_, qp);
      }
      sends().count_poll(worker);
    });
  }

  // Once a QP has failed, its program may count on finding all of its completions.
  u32 polls_to_miss(const mlx5_cqe64& cqe, u64 ordinal) const override {
    const QpState state = record_->adapter.qp(QpNumber{qp_in(cqe)}).state.load();
    const bool live = receives(state) && state != QpState::kSqError;
    return live ? inspection_->liberties.of_completion(ordinal) : 0;
  }

  void polled(const mlx5_cqe64& cqe, u64 wr_id) override {
    inspect([&](Worker& worker) {
      const auto qp = record_->qps.find(qp_in(cqe));
      SendRecord* record = qp != record_->qps.end() ? &qp->second : nullptr;
      const u8 opcode = cqe.op_own >> 4;
      if (opcode != MLX5_CQE_REQ && opcode != MLX5_CQE_REQ_ERR) {
        if (record != nullptr) sends().hear_answer(worker, *record);
        complete_receive(record, cqe, wr_id);
      } else if (record != nullptr) {
        sends().complete(worker, *record, big_endian(cqe.wqe_counter), wr_id);
      }
    });
  }

 private:
  Sends& sends() const { return inspection_->sends; }
  Loans& loans() const { return inspection_->loans; }

  // Runs `action(worker)` under the lock. The engine's notes are read before the action can retire
  // the requests that they concern, and again for what the action has brought about.
  template <class Action>
  void inspect(Action action) noexcept {
    Worker& worker = record_->attachment.worker();
    const ProcessLock lock;
    if (process_identity() != owner_) return;
    std::atomic<bool>& inspecting =
        worker.fabric().strict_processes[record_->attachment.window()].inspecting;
    inspecting.store(true, std::memory_order_relaxed);
    inspection_->attempt([&] {
      Inspection::review_incidents(*record_);
      action(worker);
      Inspection::review_incidents(*record_);
      inspection_->idle = inspection_->has_nothing_for_polls();
    });
    inspecting.store(false, std::memory_order_relaxed);
  }

  template <class Action>
  void inspect(QpNumber qp, Action action) noexcept {
    inspect([&](Worker& worker) {
      if (const auto found = record_->qps.find(raw(qp)); found != record_->qps.end())
        action(worker, found->second);
    });
  }

  void lend(Worker& worker, LentReceive& receive, std::span<const ibv_sge> sges) {
    AdapterState& adapter = record_->adapter;
    const Qp& qp = adapter.qp(QpNumber{receive.queue.shared ? 0 : receive.queue.number});
    Accessor accessor{&adapter, &qp, qp.config.pd, Right::kLocalWrite};
    if (receive.queue.shared) {
      const SrqConfig& srq = adapter.srq(SrqNumber{receive.queue.number}).config;
      accessor.pd = srq.pd;
      if (srq.xrc) record_->xrc_srqs[srq.user_index] = receive.queue.number;
    }
    for (const ibv_sge& sge : sges) {
      const mlx5_wqe_data_seg segment{big_endian(sge.length), big_endian(sge.lkey),
                                      big_endian(u64{sge.addr})};
      if (probe(worker, accessor, {&segment, 1}) == Reading::Outcome::kUnmapped) {
        receive.pieces.clear();
        return report_unmapped_region(receive);
      }
      add_piece(receive, sge.lkey, sge.addr, sge.length);
    }
    loans().begin(receive);
  }

  // The target of an XRC connection has no record if another process made it.
  void complete_receive(const SendRecord* record, const mlx5_cqe64& cqe, u64 wr_id) {
    hw::ReceiveQueueId queue{false, qp_in(cqe)};
    if (record == nullptr || record->qp.config.service == Service::kXrc) {
      const auto srq = record_->xrc_srqs.find(big_endian(cqe.srqn_uidx) & 0xffffff);
      if (srq != record_->xrc_srqs.end()) queue = {true, srq->second};
    } else if (record->qp.config.receive_source == ReceiveSource::kSrq) {
      queue = {true, raw(record->qp.config.srq)};
    }
    const auto found = record_->receives.find({queue, big_endian(cqe.wqe_counter)});
    if (found == record_->receives.end() || found->second.wr_id != wr_id) return;
    LentReceive& receive = found->second;
    if (receive.loss && !is_flush(cqe)) report_loss(receive, *receive.loss);
    loans().end(receive);
    record_->receives.erase(found);
  }

  void forget(SendRecord& record) {
    sends().forget(record);
    record_->qps_with_losses.erase(record.qp.number);
    forget_receives({false, record.qp.number});
  }

  void forget_receives(hw::ReceiveQueueId queue) {
    auto& receives = record_->receives;
    for (auto next = receives.lower_bound({queue, 0});
         next != receives.end() && next->first.first == queue; next = receives.erase(next)) {
      loans().end(next->second);
    }
  }

  u32 owner_ = process_identity();
  Inspection* inspection_ = nullptr;
  std::optional<ContextRecord> record_;  // It is made and destroyed under the lock.
};

}  // namespace

std::unique_ptr<hw::Inspector> make_inspector(Attachment& attachment, AdapterState& adapter,
                                              hw::InspectedDriver& driver, u64 seed) {
  Inspection::watch_program();
  return std::make_unique<ContextInspector>(attachment, adapter, driver, seed);
}

}  // namespace uhca::model
