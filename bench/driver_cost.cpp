// What one datapath call costs in the driver: instructions, atomic operations and MMIO writes.
// It single-steps itself, so the counts are exact and the same on any machine. Run it in a guest,
// where the device's own work is outside the process:
//
//   uhca vm --driver linux -- driver_cost      uhca vm --driver vfio -- driver_cost
//
// Under `uhca run`, the counts include the model's work.
#include <sys/mman.h>
#include <sys/rseq.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <functional>
#include <thread>
#include <vector>

#include "tests/support/endpoint.h"

namespace uhca::bench {
namespace {

using namespace uhca::test;

struct Cost {
  int instructions = 0;
  int atomics = 0;
  int mmio_writes = 0;
};

Cost g_cost;
std::vector<Bytes> g_device_pages;
bool g_device_pages_open = true;

void open_device_pages(bool open) {
  g_device_pages_open = open;
  for (const Bytes pages : g_device_pages) {
    mprotect(pages.data(), pages.size(), open ? PROT_READ | PROT_WRITE : PROT_READ);
  }
}

void find_device_pages() {
  g_device_pages.clear();
  const Owned<FILE> maps(std::fopen("/proc/self/maps", "re"), std::fclose);
  for (char line[512]; std::fgets(line, sizeof line, maps.get()) != nullptr;) {
    char* rest = nullptr;
    const u64 start = std::strtoull(line, &rest, 16);
    const u64 end = std::strtoull(rest + 1, &rest, 16);
    if (rest[2] == 'w' && (std::strstr(rest, "uverbs") || std::strstr(rest, "vfio"))) {
      g_device_pages.emplace_back(reinterpret_cast<u8*>(start), end - start);
    }
  }
}

// A lock prefix, or an exchange with memory.
bool is_atomic(const u8* code) {
  for (; *code == 0x66 || (*code & 0xf0) == 0x40; ++code) {
  }
  return *code == 0xf0 || ((*code & 0xfe) == 0x86 && code[1] < 0xc0);
}

void after_instruction(int /*signal*/, siginfo_t* /*info*/, void* context) {
  const greg_t next = static_cast<ucontext_t*>(context)->uc_mcontext.gregs[REG_RIP];
  ++g_cost.instructions;
  g_cost.atomics += is_atomic(reinterpret_cast<const u8*>(next));
  if (g_device_pages_open) open_device_pages(false);
}

// The write is let through, and the step after it closes the pages again.
void on_fault(int signal, siginfo_t* /*info*/, void* /*context*/) {
  if (g_device_pages_open) std::signal(signal, SIG_DFL);
  ++g_cost.mmio_writes;
  open_device_pages(true);
}

void handle(int signal, void (*handler)(int, siginfo_t*, void*)) {
  struct sigaction action{};
  action.sa_sigaction = handler;
  action.sa_flags = SA_SIGINFO;
  sigaction(signal, &action, nullptr);
}

// Each step would restart the model's restartable sequences, which run as ever once the kernel no
// longer watches them.
void unregister_restartable_sequences() {
  syscall(SYS_rseq, static_cast<u8*>(__builtin_thread_pointer()) + __rseq_offset,
          sizeof(struct rseq), RSEQ_FLAG_UNREGISTER, RSEQ_SIG);
}

[[gnu::naked]] void toggle_stepping() { asm("pushf; xorq $0x100, (%rsp); popf; ret"); }

template <class Call>
[[gnu::noinline]] Cost step_through(Call call) {
  g_cost = {};
  toggle_stepping();
  call();
  toggle_stepping();
  open_device_pages(true);
  return g_cost;
}

// The cheapest of three rounds, since the first binds symbols and one may wrap a ring.
template <class Before, class Call, class After>
void report(const char* mode, const char* name, Before before, Call call, const After& after) {
  Cost least{.instructions = INT32_MAX};
  for (int round = 0; round < 3; ++round) {
    before();
    const Cost cost = step_through(call);
    after();
    if (cost.instructions < least.instructions) least = cost;
  }
  least.instructions -= step_through([] {}).instructions;
  std::printf("%-14s %-26s %12d %8d %5d\n", mode, name, least.instructions, least.atomics,
              least.mmio_writes);
}

// An RC QP that is connected to itself.
class Subject {
 public:
  static constexpr int kChain = 16;

  Subject(const Device& device, ibv_pd* pd) : mr_(device.register_memory(pages_.bytes())) {
    const bool in_domain = pd != device.pd();
    ibv_cq_init_attr_ex cq{.cqe = 255,
                           .comp_mask = IBV_CQ_INIT_ATTR_MASK_FLAGS,
                           .flags = in_domain ? u32{IBV_CREATE_CQ_ATTR_SINGLE_THREADED} : 0};
    cq_.reset(ibv_cq_ex_to_cq(ibv_create_cq_ex(device.context(), &cq)));
    ibv_qp_init_attr_ex qp{.send_cq = cq_.get(),
                           .recv_cq = cq_.get(),
                           .cap = {64, 64, 1, 1, 64},
                           .qp_type = IBV_QPT_RC,
                           .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
                           .pd = pd,
                           .send_ops_flags = IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_SEND};
    qp_.reset(ibv_create_qp_ex(device.context(), &qp));
    require(qp_ != nullptr, "making a QP");
    connect(qp_.get(), device.address_of(*qp_));
    find_device_pages();
    // The model is quickest once a thread has had a queue to itself for a while.
    for (int i = 0; i < 2000 && g_device_pages.empty(); ++i) {
      post_receive(qp_.get(), part(*mr_, 2048, 2048));
      post(qp_.get(), {.local = sge_});
      drain(2)();
    }
    unregister_restartable_sequences();
  }

  void measure_posts(const char* mode) {
    ibv_send_wr* bad = nullptr;
    for (const unsigned flags : {0U, unsigned{IBV_SEND_INLINE}}) {
      ibv_send_wr* wr = writes(1, flags);
      report(
          mode, flags != 0 ? "post_send, 8 B inline" : "post_send", nothing,
          [&] { ibv_post_send(qp_.get(), wr, &bad); }, drain(1));
    }
    ibv_send_wr* chain = writes(kChain, 0);
    report(
        mode, "post_send, chain of 16", nothing, [&] { ibv_post_send(qp_.get(), chain, &bad); },
        drain(kChain));

    ibv_qp_ex* qp = ibv_qp_to_qp_ex(qp_.get());
    qp->wr_flags = IBV_SEND_SIGNALED;
    const auto batch = [&] {
      ibv_wr_start(qp);
      ibv_wr_rdma_write(qp, mr_->rkey, sge_.addr + 2048);
      ibv_wr_set_sge(qp, sge_.lkey, sge_.addr, sge_.length);
      ibv_wr_complete(qp);
    };
    report(mode, "ibv_wr_start to complete", nothing, batch, drain(1));

    ibv_recv_wr wr{.sg_list = &sge_, .num_sge = 1};
    ibv_recv_wr* bad_receive = nullptr;
    report(
        mode, "post_recv", nothing, [&] { ibv_post_recv(qp_.get(), &wr, &bad_receive); },
        [&] {
          send(8);
          drain(1)();
        });
  }

  void measure_polls(const char* mode) {
    const auto polls = [&](const char* name, int count, auto cause) {
      std::array<ibv_wc, kChain> wcs;
      int polled = 0;
      const auto before = [&] {
        cause();
        usleep(20'000);
      };
      report(
          mode, name, before,
          [&] { polled = ibv_poll_cq(cq_.get(), std::max(count, 1), wcs.data()); },
          [&] { require(polled == count, "polling"); });
    };
    ibv_send_wr* bad = nullptr;
    polls("poll_cq, empty", 0, nothing);
    polls("poll_cq, a send", 1, [&] { ibv_post_send(qp_.get(), writes(1, 0), &bad); });
    polls("poll_cq, 16 sends", kChain, [&] { ibv_post_send(qp_.get(), writes(kChain, 0), &bad); });
    for (const u32 size : {8, 1024}) {
      polls(size == 8 ? "poll_cq, a receive of 8 B" : "poll_cq, a receive", 1, [&] {
        post_receive(qp_.get(), part(*mr_, 2048, 2048));
        send(size);
      });
    }
  }

 private:
  static void nothing() {}

  std::function<void()> drain(int count) const {
    return [this, count] {
      for (int i = 0; i < count; ++i) await_success(cq_.get());
    };
  }

  void send(u32 size) const { post(qp_.get(), {.local = part(*mr_, 0, size), .flags = 0}); }

  ibv_send_wr* writes(int count, unsigned flags) {
    for (int i = 0; i < count; ++i) {
      chain_[i] = {0,
                   i + 1 < count ? &chain_[i + 1] : nullptr,
                   &sge_,
                   1,
                   IBV_WR_RDMA_WRITE,
                   IBV_SEND_SIGNALED | flags};
      chain_[i].wr.rdma = {sge_.addr + 2048, mr_->rkey};
    }
    return chain_.data();
  }

  Pages pages_{4096};
  Owned<ibv_mr> mr_;
  Owned<ibv_cq> cq_{nullptr, ibv_destroy_cq};
  Owned<ibv_qp> qp_{nullptr, ibv_destroy_qp};
  ibv_sge sge_ = part(*mr_, 0, 8);
  std::array<ibv_send_wr, kChain> chain_{};
};

void measure(const char* mode, const Device& device, ibv_pd* pd) {
  Subject subject(device, pd);
  subject.measure_posts(mode);
  subject.measure_polls(mode);
}

}  // namespace
}  // namespace uhca::bench

int main() try {
  using namespace uhca::bench;
  handle(SIGTRAP, after_instruction);
  handle(SIGSEGV, on_fault);
  const Device device;
  std::printf("%-14s %-26s %12s %8s %5s\n", "Process", "Call", "Instructions", "Atomics", "MMIO");
  measure("one thread", device, device.pd());
  std::thread([] {}).join();
  measure("threaded", device, device.pd());

  ibv_td_init_attr td_attr{};
  const Owned<ibv_td> td(ibv_alloc_td(device.context(), &td_attr), ibv_dealloc_td);
  if (!td) {
    // Linux has them only for a card with BlueFlame.
    std::printf("this driver gives no thread domain: %s\n", std::strerror(errno));
    return 0;
  }
  ibv_parent_domain_init_attr attr{.pd = device.pd(), .td = td.get()};
  const Owned<ibv_pd> parent(ibv_alloc_parent_domain(device.context(), &attr), ibv_dealloc_pd);
  require(parent != nullptr, "making a thread domain");
  measure("thread domain", device, parent.get());
} catch (const std::exception& error) {
  std::fprintf(stderr, "driver_cost: %s\n", error.what());
  return 1;
}
