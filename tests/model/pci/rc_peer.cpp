// One end of an RC connection, on stock libibverbs alone. The two ends exchange lines that begin
// with "@peer" on standard input and output. Each end sends, writes, reads and adds, and checks
// every byte. With "hold", it only makes its objects, says so, and waits to be killed.
#include <unistd.h>

#include <array>
#include <iostream>

#include "tests/support/endpoint.h"

namespace uhca::test {
namespace {

constexpr std::array<u32, 6> kSizes{1, 31, 64, 4097, 70'001, 300'007};
constexpr u64 kAddend = 0x0102'0304'0506'0708;

using Buffer = std::array<u8, kSizes.back()>;

struct Memory {
  u64 counter;
  u64 fetched;
  Buffer source, received, written, read;
};

u64 exchange(u64 ours) {
  std::cout << "@peer " << ours << '\n' << std::flush;
  std::string mark;
  u64 theirs = 0;
  require(static_cast<bool>(std::cin >> mark >> theirs), "hearing from the other end");
  return theirs;
}

class End {
 public:
  void hold() {
    const auto large = device_.create_cq(32767);  // 2 MiB
    std::cout << "holding\n" << std::flush;
    pause();
  }

  void connect() {
    peer_ = {static_cast<u16>(exchange(own_.lid)), static_cast<u32>(exchange(own_.qp))};
    remote_ = {exchange(Remote::of(*mr_).address), static_cast<u32>(exchange(mr_->rkey))};
    test::connect(qp_.get(), peer_,
                  {.mtu = IBV_MTU_1024,
                   .psn = 0xfffff0,
                   .timeout = 18,
                   .retries = 6,
                   .rnr_timer = 12,
                   .reads = 2,
                   .service_level = 1});
  }

  void trade(u32 size) {
    Memory& memory = *memory_;
    fill(Bytes(memory.source).first(size), size + own_.lid);
    post_receive(qp_.get(), part(*mr_, offsetof(Memory, received), size));
    const u64 peer_counter = exchange(memory.counter);
    exchange(0);  // Neither end adds before both have read their counters.

    request(IBV_WR_RDMA_WRITE, offsetof(Memory, source), size, offsetof(Memory, written));
    request(IBV_WR_RDMA_READ, offsetof(Memory, read), size, offsetof(Memory, source));
    request(IBV_WR_ATOMIC_FETCH_AND_ADD, offsetof(Memory, fetched), 8, offsetof(Memory, counter));
    request(IBV_WR_SEND, offsetof(Memory, source), size, 0);
    for (int completions = 0; completions < 5; ++completions) await_success(cq_.get());
    exchange(0);

    const auto expected = std::make_unique<Buffer>();
    fill(Bytes(*expected).first(size), size + peer_.lid);
    require(memory.received == *expected, "delivering a SEND's bytes");
    require(memory.written == *expected, "delivering a WRITE's bytes");
    require(memory.read == *expected, "fetching a READ's bytes");
    require(memory.fetched == peer_counter && memory.counter == peer_counter + kAddend,
            "adding atomically");
  }

  void close() {
    must(ibv_destroy_qp(qp_.release()));
    must(ibv_destroy_cq(cq_.release()));
    must(ibv_dereg_mr(mr_.release()));
    device_.close();
  }

 private:
  // The QP signals every request, so the request does not ask for it.
  void request(ibv_wr_opcode opcode, u64 here, u32 size, u64 there) {
    post(qp_.get(), {opcode, part(*mr_, here, size), remote_ + there, 0, kAddend, 0, 0});
  }

  std::unique_ptr<Memory> memory_ = std::make_unique<Memory>();
  Device device_;
  Owned<ibv_mr> mr_ = device_.register_memory(writable_bytes_of(*memory_));
  Owned<ibv_cq> cq_ = device_.create_cq(15);
  Owned<ibv_qp> qp_ = device_.create_qp({.send_cq = cq_.get(),
                                         .recv_cq = cq_.get(),
                                         .cap = {8, 8, 1, 1, 0},
                                         .qp_type = IBV_QPT_RC,
                                         .sq_sig_all = 1});
  QpAddress own_ = device_.address_of(*qp_);
  QpAddress peer_;
  Remote remote_;
};

}  // namespace
}  // namespace uhca::test

int main(int argc, char** argv) try {
  alarm(300);
  uhca::test::End end;
  if (argc > 1 && std::string_view(argv[1]) == "hold") end.hold();
  end.connect();
  for (const uhca::u32 size : uhca::test::kSizes) end.trade(size);
  end.close();
} catch (const std::exception& error) {
  std::cerr << "rc_peer: " << error.what() << '\n';
  return 1;
}
