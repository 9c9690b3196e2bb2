// One end of an RC connection, on stock libibverbs alone. The two ends exchange lines that begin
// with "@peer" on standard input and output. Each end sends, writes, reads and adds, and checks
// every byte. With "hold", it only makes its objects, says so, and waits to be killed.
#include <infiniband/verbs.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <iostream>
#include <memory>
#include <random>
#include <string>

namespace {

constexpr std::array<uint32_t, 6> kSizes{1, 31, 64, 4097, 70'001, 300'007};
constexpr int kAccess = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ |
                        IBV_ACCESS_REMOTE_ATOMIC;

using Buffer = std::array<uint8_t, kSizes.back()>;

struct Memory {
  uint64_t counter;
  uint64_t fetched;
  Buffer source, received, written, read;
};

template <class T>
T require(T value, const char* what) {
  if (value) return value;
  std::fprintf(stderr, "rc_peer: %s (errno %d)\n", what, errno);
  std::exit(1);
}

uint64_t exchange(uint64_t ours) {
  std::cout << "@peer " << ours << '\n' << std::flush;
  std::string mark;
  uint64_t theirs = 0;
  require(static_cast<bool>(std::cin >> mark >> theirs), "the other end has gone");
  return theirs;
}

void fill(Buffer& buffer, uint32_t size, uint32_t lid) {
  std::generate_n(buffer.begin(), size, std::minstd_rand(size + lid));
}

class End {
 public:
  End() {
    ibv_device** devices = require(ibv_get_device_list(nullptr), "listing devices");
    context_ = require(ibv_open_device(require(devices[0], "no device")), "opening the device");
    ibv_free_device_list(devices);
    pd_ = require(ibv_alloc_pd(context_), "alloc_pd");
    mr_ = require(ibv_reg_mr(pd_, memory_.get(), sizeof(Memory), kAccess), "reg_mr");
    cq_ = require(ibv_create_cq(context_, 15, nullptr, nullptr, 0), "create_cq");
    ibv_qp_init_attr init{.send_cq = cq_,
                          .recv_cq = cq_,
                          .cap = {8, 8, 1, 1, 0},
                          .qp_type = IBV_QPT_RC,
                          .sq_sig_all = 1};
    qp_ = require(ibv_create_qp(pd_, &init), "create_qp");
  }

  ~End() {
    require(ibv_destroy_qp(qp_) == 0 && ibv_destroy_cq(cq_) == 0 && ibv_dereg_mr(mr_) == 0 &&
                ibv_dealloc_pd(pd_) == 0 && ibv_close_device(context_) == 0,
            "destroying");
  }

  void hold() {
    require(ibv_create_cq(context_, 32767, nullptr, nullptr, 0), "creating a CQ of 2 MiB");
    std::cout << "holding\n" << std::flush;
    pause();
  }

  void connect() {
    ibv_port_attr port{};
    require(ibv_query_port(context_, 1, &port) == 0, "query_port");
    lid_ = port.lid;
    peer_lid_ = exchange(lid_);
    peer_memory_ = exchange(reinterpret_cast<uint64_t>(memory_.get()));
    peer_key_ = exchange(mr_->rkey);
    modify({.qp_state = IBV_QPS_INIT, .qp_access_flags = kAccess, .port_num = 1},
           IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
    modify({.qp_state = IBV_QPS_RTR,
            .path_mtu = IBV_MTU_1024,
            .rq_psn = 0xfffff0,
            .dest_qp_num = static_cast<uint32_t>(exchange(qp_->qp_num)),
            .ah_attr = {.dlid = peer_lid_, .sl = 1, .port_num = 1},
            .max_dest_rd_atomic = 2,
            .min_rnr_timer = 12},
           IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
               IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
    modify({.qp_state = IBV_QPS_RTS,
            .sq_psn = 0xfffff0,
            .max_rd_atomic = 2,
            .timeout = 18,
            .retry_cnt = 6,
            .rnr_retry = 7},
           IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
               IBV_QP_MAX_QP_RD_ATOMIC);
  }

  void trade(uint32_t size) {
    Memory& memory = *memory_;
    fill(memory.source, size, lid_);
    ibv_sge room{reinterpret_cast<uint64_t>(&memory.received), size, mr_->lkey};
    ibv_recv_wr receive{.sg_list = &room, .num_sge = 1};
    ibv_recv_wr* refused = nullptr;
    require(ibv_post_recv(qp_, &receive, &refused) == 0, "post_recv");
    const uint64_t peer_counter = exchange(memory.counter);
    exchange(0);  // neither end adds before both have read their counters

    post(IBV_WR_RDMA_WRITE, &memory.source, size, offsetof(Memory, written));
    post(IBV_WR_RDMA_READ, &memory.read, size, offsetof(Memory, source));
    post(IBV_WR_ATOMIC_FETCH_AND_ADD, &memory.fetched, 8, offsetof(Memory, counter));
    post(IBV_WR_SEND, &memory.source, size, 0);
    for (int completions = 0; completions < 5; sched_yield()) {
      ibv_wc completion{};
      completions += ibv_poll_cq(cq_, 1, &completion);
      require(completion.status == IBV_WC_SUCCESS, ibv_wc_status_str(completion.status));
    }
    exchange(0);

    const auto expected = std::make_unique<Buffer>();
    fill(*expected, size, peer_lid_);
    require(memory.received == *expected, "the bytes of a SEND differ");
    require(memory.written == *expected, "the bytes of a WRITE differ");
    require(memory.read == *expected, "the bytes of a READ differ");
    require(memory.fetched == peer_counter && memory.counter == peer_counter + kAddend,
            "an atomic's value differs");
  }

 private:
  static constexpr uint64_t kAddend = 0x0102'0304'0506'0708;

  void modify(ibv_qp_attr attr, int mask) {
    require(ibv_modify_qp(qp_, &attr, mask | IBV_QP_STATE) == 0, "modify_qp");
  }

  void post(ibv_wr_opcode opcode, void* local, uint32_t size, uint64_t remote_offset) {
    ibv_sge entry{reinterpret_cast<uint64_t>(local), size, mr_->lkey};
    ibv_send_wr request{.sg_list = &entry, .num_sge = 1, .opcode = opcode};
    if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
      request.wr.atomic = {peer_memory_ + remote_offset, kAddend, 0, peer_key_};
    } else {
      request.wr.rdma = {peer_memory_ + remote_offset, peer_key_};
    }
    ibv_send_wr* refused = nullptr;
    require(ibv_post_send(qp_, &request, &refused) == 0, "post_send");
  }

  std::unique_ptr<Memory> memory_ = std::make_unique<Memory>();
  ibv_context* context_;
  ibv_pd* pd_;
  ibv_mr* mr_;
  ibv_cq* cq_;
  ibv_qp* qp_;
  uint16_t lid_ = 0;
  uint16_t peer_lid_ = 0;
  uint64_t peer_memory_ = 0;
  uint32_t peer_key_ = 0;
};

}  // namespace

int main(int argc, char** argv) {
  alarm(300);
  End end;
  if (argc > 1 && std::string(argv[1]) == "hold") {
    end.hold();
  }
  end.connect();
  for (const uint32_t size : kSizes) end.trade(size);
}
