// Two RC queue pairs on one port, connected to each other, and checked traffic between them.
#pragma once

#include "base/event_loop.h"
#include "verbs/keys/key.h"
#include "verbs/queues/qp.h"

namespace uhca::cli {

class Loopback {
 public:
  // The loop is the device's, and runs during each wait.
  Loopback(EventLoop& loop, verbs::Host& host) : loop_(loop), host_(host) {}

  Result<> connect(u8 port);
  Result<> send();
  Result<> write() { return transfer(IBV_WR_RDMA_WRITE, mr_->key()); }
  Result<> read() { return transfer(IBV_WR_RDMA_READ, mr_->key()); }
  Result<> atomics();
  Result<> interrupt();
  Result<> refuse_bad_key();  // leaves the queue pairs in error

 private:
  // Odd, and over several pages and packets.
  static constexpr size_t kMessageBytes = 20'001;

  struct Memory {
    u64 counter = 0;
    u64 fetched = 0;
    std::array<u8, kMessageBytes> source{};
    std::array<u8, kMessageBytes> destination{};
  };

  Result<> connect_one(verbs::Qp& qp, const verbs::Qp& peer, u8 port, const ibv_port_attr& link);
  ibv_sge entry(Bytes bytes) const;
  Result<> transfer(ibv_wr_opcode opcode, u32 key, ibv_wc_status expected = IBV_WC_SUCCESS);
  Result<> atomic(ibv_wr_opcode opcode, u64 compare_add, u64 swap, u64 expected);
  Result<> run(ibv_send_wr request, Bytes local, ibv_wc_status expected);
  Result<> await_completion(ibv_wc_status expected);
  Result<> await(const char* what, const std::function<bool()>& happened);

  EventLoop& loop_;
  verbs::Host& host_;
  std::unique_ptr<Memory> memory_ = std::make_unique<Memory>();
  std::unique_ptr<verbs::Context> context_;
  std::unique_ptr<verbs::Pd> pd_;
  std::unique_ptr<verbs::Mr> mr_;
  std::unique_ptr<verbs::Cq> cq_;
  std::unique_ptr<verbs::Qp> requester_;
  std::unique_ptr<verbs::Qp> responder_;
  u8 pattern_ = 0;
};

}  // namespace uhca::cli
