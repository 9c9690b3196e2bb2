// A receiver whose buffers are not shared, with a sender in another process.
#pragma once

#include <csignal>

#include "tests/model/memory/connection.h"

namespace uhca::test {

struct InboxKind {
  ibv_qp_type type = IBV_QPT_RC;
  bool srq = false;
  bool threaded = true;  // If it is false, the buffer is a block of less than a page from malloc.
  bool grh = false;      // The sender's datagrams have a GRH.
  bool scatter = false;  // Each receive has three entries. This is for RC only.
};
void PrintTo(const InboxKind& kind, std::ostream* out);

// One work request of the sender's. A SEND or a WRITE carries the pattern of `seed`, a READ expects
// it, and an atomic adds one and expects to find `seed` itself.
struct Operation {
  ibv_wr_opcode opcode = IBV_WR_SEND;
  u32 qp = 0;
  u32 size = 0;
  u64 seed = 0;
  Remote remote;
};

// A SEND for which a receive has been posted.
struct Message {
  Operation request;
  Bytes buffer;  // for UD, what follows the room for the GRH

  bool has_arrived() const { return holds(buffer, request.seed); }
};

// It has two QPs on one CQ, and has had enough messages for staging to have started.
class Inbox {
 public:
  static constexpr u32 kDepth = 512;

  explicit Inbox(const InboxKind& kind = {});

  ibv_cq* cq() const { return cq_.get(); }
  ibv_context* context() const { return device_.context(); }
  Remote remote(Bytes bytes) const { return {reinterpret_cast<u64>(bytes.data()), mr_->rkey}; }

  Bytes allocate(u64 size);  // from the registered buffer
  Message expect(u32 size, u32 qp = 0);

  // The sender carries out the requests, and this returns after their completions. Those in a row
  // on one QP are posted together. With `stopped` it keeps this process stopped meanwhile.
  void deliver(const std::vector<Operation>& requests, bool stopped = false);
  void deliver(const std::vector<Message>& messages, bool stopped = false);
  void deny_the_sender_copies();

  // Expects that this is the message's completion, and that its bytes are in place.
  void check(const ibv_wc& completion, const Message& message) const;
  // Expects that a single ibv_poll_cq finds these messages, in order, and no others.
  void check_one_poll(const std::vector<Message>& messages) const;

  void deregister() { EXPECT_EQ(ibv_dereg_mr(mr_.release()), 0); }
  void end_the_sender() const { kill(sender_.pid(), SIGKILL); }
  void destroy_qps() { qps_.clear(); }

 private:
  void warm_up();

  InboxKind kind_;
  Peer sender_;
  Device device_;
  std::vector<u8> buffer_;
  u64 used_ = 0;
  u64 messages_ = 0;
  Owned<ibv_mr> mr_{nullptr, ibv_dereg_mr};
  Owned<ibv_comp_channel> channel_{nullptr, ibv_destroy_comp_channel};
  Owned<ibv_cq> cq_{nullptr, ibv_destroy_cq};
  Owned<ibv_srq> srq_{nullptr, ibv_destroy_srq};
  std::vector<Owned<ibv_qp>> qps_;
};

}  // namespace uhca::test
