// A queue pair's life and states. Posting to it is datapath/send_queue.h and receive_queue.h.
#pragma once

#include "verbs/queues/qp_type.h"
#include "verbs/queues/raw_queues.h"
#include "verbs/queues/srq.h"

namespace uhca::verbs {

struct QpOptions {
  QpType type = QpType::kRc;
  Pd* pd = nullptr;
  Cq* send_cq = nullptr;
  Cq* receive_cq = nullptr;
  Srq* srq = nullptr;
  Xrcd* xrcd = nullptr;  // for kXrcReceive, which takes none of the four above
  ibv_qp_cap capacity{};
  bool signal_all = false;
  bool windows = true;  // whether a send WQE may be as large as a bind's
  bool block_own_multicast = false;
  // A UD QP whose packets name QP1 as their source. A QP has a single P_Key index, so QP1 sends in
  // other partitions through these.
  bool source_qp1 = false;
  bool scatter_to_cqe = true;
  bool spare_receives = true;  // The receive ring may be larger than its capacity.
  bool raw_wqes = false;       // The program may post WQEs that it has built.
  u64 access_key = 0;          // of a DC target
  QueuePolicy policy;
};

struct QpShape;

class Qp {
 public:
  static Result<std::unique_ptr<Qp>> create(Context& context, const QpOptions& options);
  // Shares an XRC receive QP, which may be another process's.
  static Result<std::unique_ptr<Qp>> open(Context& context, Xrcd& xrcd, QpNumber number);
  ~Qp();
  Result<> destroy();

  ObjectId id() const { return raw_ ? raw_->id() : ObjectId{ObjectKind::kQp, object_.number()}; }
  QpNumber number() const { return QpNumber{id().number}; }
  Context& context() const { return context_; }
  RawQueues* raw_queues() const { return raw_.get(); }  // Only a raw packet QP has them.
  QpType type() const { return options_.type; }
  const ibv_qp_cap& capacity() const { return options_.capacity; }  // at least what was asked
  bool signals_all() const { return options_.signal_all; }
  SendQueue& send_queue() { return *send_; }
  ReceiveQueue& receive_queue() { return *receive_; }

  // As ibv_post_send and ibv_post_recv. A datagram's `ah` points to an AddressHandle.
  UHCA_INLINE int post_send(ibv_send_wr* wr, ibv_send_wr** bad_wr) {
    return send_->post(wr, bad_wr);
  }
  UHCA_INLINE int post_receive(ibv_recv_wr* wr, ibv_recv_wr** bad_wr) {
    return receive_->post(wr, bad_wr);
  }

  // As ibv_modify_qp and ibv_query_qp.
  Result<> modify(const ibv_qp_attr& attr, u32 mask);
  Result<ibv_qp_attr> query();
  // Catches up with a transition that the program has made by a command of its own.
  Result<ibv_qp_state> follow_device();

  // Describes the rings for a program that builds its own WQEs.
  void hand_to_program(mlx5dv_qp& out);

  Result<> attach(const ibv_gid& group, Lid lid);
  Result<> detach(const ibv_gid& group, Lid lid);
  // Whether a multicast group or a flow would keep the QP from being destroyed.
  bool is_attached() {
    const std::lock_guard lock(mutex_);
    return !groups_.empty() || (raw_ && raw_->users != 0);
  }

 private:
  struct Membership {
    std::array<u8, 16> group;
    Lid lid;
    bool operator==(const Membership&) const = default;
  };

  Qp(Context& context, const QpOptions& options);
  Result<> make_queues(const QpShape& shape);
  Result<> create_in_device(const QpShape& shape);
  Result<> create_raw_queues();
  Result<> create_target(const ibv_qp_attr& attr);
  Result<> write_identity(Bytes qpc) const;
  Result<> run_transition(ibv_qp_state from, const ibv_qp_attr& next, u32 mask);
  Result<> enter(ibv_qp_state state);
  Result<> refresh();
  Result<Membership> membership(const ibv_gid& group, Lid lid) const;

  std::optional<SendQueue> send_;
  std::optional<ReceiveQueue> receive_;
  Context& context_;
  QpOptions options_;
  Use<Pd> pd_;
  Use<Srq> srq_;
  Use<Xrcd> xrcd_;
  Ring ring_;
  Ring raw_send_ring_;  // An SQ starts on a page, so it cannot follow the RQ in ring_.
  RecordPool::Record record_;
  UserIndex user_index_;
  UserIndex raw_receive_index_;
  FirmwareObject object_;
  std::unique_ptr<RawQueues> raw_;
  std::mutex mutex_;
  ibv_qp_attr attributes_{};
  std::vector<Membership> groups_;
};

}  // namespace uhca::verbs
