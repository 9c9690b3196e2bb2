// A queue pair that carries MADs, with its completion queue and its buffers.
#pragma once

#include <deque>
#include <functional>

#include "ib/mad.h"
#include "verbs/address.h"
#include "verbs/keys/key.h"
#include "verbs/queues/qp.h"

namespace uhca::mad {

class MadQueue {
 public:
  struct Shape {
    verbs::QpType type{};  // kUd makes a queue that only sends, in QP1's name
    u8 port = 0;
    u16 pkey_index = 0;
    u32 sends = 0;
    u32 receives = 0;
  };

  struct Outgoing {
    verbs::AddressHandle to;
    QpNumber qp{};
    u32 qkey = 0;
    ib::MadBuffer mad;
  };

  // The MAD and the GRH last until the callback returns.
  using Arrival = std::function<void(const ibv_wc& wc, const ibv_grh& grh, ConstBytes mad)>;

  static Result<std::unique_ptr<MadQueue>> create(verbs::Pd& pd, const Shape& shape,
                                                  Arrival arrival);

  CqNumber cq() const { return cq_->number(); }
  void completion_event();

  // Posts now, or once the send queue has room.
  Result<> send(const Outgoing& outgoing);

 private:
  struct Slot {
    ibv_grh grh;
    ib::MadBuffer mad;
  };

  MadQueue(verbs::Host& host, const Shape& shape, Arrival arrival)
      : host_(host), shape_(shape), arrival_(std::move(arrival)) {}
  Result<> start();
  void restart(ibv_wc_status cause);
  bool drain();
  Result<> post_send(const Outgoing& outgoing);
  Result<> post_receive(u64 index);
  // Those for receives come first.
  Slot& slot(u64 index) const { return reinterpret_cast<Slot*>(slots_.data())[index]; }

  verbs::Host& host_;
  Shape shape_;
  Arrival arrival_;
  hw::DmaBuffer slots_;
  std::unique_ptr<verbs::Mr> mr_;
  std::unique_ptr<verbs::Cq> cq_;
  std::unique_ptr<verbs::Qp> qp_;
  u64 posted_ = 0;
  u64 completed_ = 0;
  std::deque<Outgoing> backlog_;
};

}  // namespace uhca::mad
