#pragma once

#include "verbs/queues/cq.h"

namespace uhca::verbs {

// The owner of an entry in the QueueDirectory, by which CQEs find a QP or an XRC SRQ.
class UserIndex {
 public:
  UserIndex() = default;
  UserIndex(const UserIndex&) = delete;
  UserIndex& operator=(const UserIndex&) = delete;
  ~UserIndex() { (void)release(); }

  Result<> acquire(Context& context, WorkQueue* send, Cq* send_cq, WorkQueue* receive,
                   Cq* receive_cq, bool raw_wqes = false) {
    const auto side = [](WorkQueue* queue, Cq* cq) {
      return QueueDirectory::Side{queue, cq != nullptr ? &cq->datapath() : nullptr};
    };
    value_ = TRY(context.queues().add(side(send, send_cq), side(receive, receive_cq), raw_wqes));
    directory_ = &context.queues();
    cqs_ = {Use(send_cq), Use(receive_cq)};
    return {};
  }

  u32 value() const { return value_; }

  // For both of these, the device must have stopped completing the queues' work.
  Result<> purge() const {
    if (cqs_[0]) TRY(cqs_[0]->purge(value_));
    if (cqs_[1] && cqs_[1].get() != cqs_[0].get()) TRY(cqs_[1]->purge(value_));
    return {};
  }

  Result<> release() {
    if (directory_ == nullptr) return {};
    directory_->hide(value_);
    TRY(purge());
    std::exchange(directory_, nullptr)->remove(value_);
    return {};
  }

 private:
  QueueDirectory* directory_ = nullptr;
  u32 value_ = 0;
  std::array<Use<Cq>, 2> cqs_;
};

}  // namespace uhca::verbs
