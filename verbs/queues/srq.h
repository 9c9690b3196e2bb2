// A shared receive queue's life. The device calls a plain one a receive memory pool.
#pragma once

#include "verbs/domain.h"
#include "verbs/queues/user_index.h"

namespace uhca::verbs {

struct SrqOptions {
  Pd* pd = nullptr;
  u32 max_wr = 0;
  u32 max_sge = 0;
  Xrcd* xrcd = nullptr;  // with a CQ, makes it an XRC SRQ
  Cq* cq = nullptr;
  QueuePolicy policy;
};

class Srq : public Usable {
 public:
  static Result<std::unique_ptr<Srq>> create(Context& context, const SrqOptions& options);
  Result<> destroy();

  SrqNumber number() const { return SrqNumber{object_.number()}; }
  bool is_xrc() const { return static_cast<bool>(xrcd_); }
  SharedReceiveQueue& datapath() { return *queue_; }

  UHCA_INLINE int post(ibv_recv_wr* wr, ibv_recv_wr** bad_wr) { return queue_->post(wr, bad_wr); }

  // Asks for one event when fewer than `limit` requests are left.
  Result<> arm(u32 limit);
  Result<ibv_srq_attr> query();

  // Describes the ring, and links its free WQEs, for a program that posts to it by itself.
  void hand_to_program(mlx5dv_srq& out);

 private:
  explicit Srq(const SrqOptions& options) : pd_(options.pd), xrcd_(options.xrcd) {}
  Host& host() const { return pd_->context().host(); }
  Result<> create_pool();
  Result<> create_xrc(Cq& cq);

  std::optional<SharedReceiveQueue> queue_;
  Use<Pd> pd_;
  Use<Xrcd> xrcd_;
  Ring ring_;
  RecordPool::Record record_;
  UserIndex user_index_;
  FirmwareObject object_;
};

}  // namespace uhca::verbs
