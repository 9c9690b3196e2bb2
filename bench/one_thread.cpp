#include "bench/one_thread.h"

#include <array>
#include <stdexcept>
#include <string>

#include "bench/timing.h"

namespace uhca::bench {
namespace {

struct Traffic {
  std::string_view name;
  ibv_wr_opcode opcode = IBV_WR_SEND;
  u32 bytes = 8;
  unsigned flags = 0;
  ibv_qp_type type = IBV_QPT_RC;
  bool to_srq = false;
};

constexpr u32 kInlineBytes = 200;
constexpr std::array kTraffic{
    Traffic{.name = "write", .opcode = IBV_WR_RDMA_WRITE},
    Traffic{.name = "inline-write",
            .opcode = IBV_WR_RDMA_WRITE,
            .bytes = kInlineBytes,
            .flags = IBV_SEND_INLINE},
    Traffic{.name = "send"},
    Traffic{.name = "srq-send", .to_srq = true},
    Traffic{.name = "ud-send", .type = IBV_QPT_UD},
    Traffic{.name = "fetch-add", .opcode = IBV_WR_ATOMIC_FETCH_AND_ADD},
};

// Two QPs that carry one kind of traffic. The requests are made once, and posted by the verbs
// themselves, so that the time is the provider's and not a helper's.
class Stream {
 public:
  static constexpr int kBatch = 64;

  Stream(const Device& device, const Traffic& traffic)
      : traffic_(traffic),
        mr_(device.register_memory(pages_.bytes())),
        cq_(device.create_cq(4 * kBatch)),
        srq_(traffic.to_srq ? device.create_srq(kDepth) : Owned<ibv_srq>(nullptr, nullptr)),
        from_(device.create_qp({.send_cq = cq_.get(),
                                .recv_cq = cq_.get(),
                                .cap = {kDepth, 1, 1, 1, kInlineBytes},
                                .qp_type = traffic.type})),
        to_(device.create_qp(cq_.get(), kDepth, traffic.type, srq_.get())) {
    connect(from_.get(), device.address_of(*to_));
    connect(to_.get(), device.address_of(*from_));
    if (traffic.type == IBV_QPT_UD) {
      ah_ = device.create_ah(device.address_of(*to_).lid);
      request_.wr.ud = {ah_.get(), to_->qp_num, kQkey};
    } else if (traffic.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
      request_.wr.atomic = {.remote_addr = target_.addr, .compare_add = 1, .rkey = mr_->rkey};
    } else {
      request_.wr.rdma = {target_.addr, mr_->rkey};
    }
  }

  // Only the last request of a batch is signalled.
  void carry_batch() {
    const int receives = traffic_.opcode == IBV_WR_SEND ? kBatch : 0;
    for (int i = 0; i < receives; ++i) post_one_receive();
    for (int i = 1; i <= kBatch; ++i) {
      ibv_send_wr* bad = nullptr;
      request_.send_flags = traffic_.flags | (i == kBatch ? unsigned{IBV_SEND_SIGNALED} : 0);
      if (ibv_post_send(from_.get(), &request_, &bad) != 0) require(false, "ibv_post_send");
    }
    drain(receives + 1);
  }

 private:
  static constexpr u32 kDepth = 2 * kBatch;

  void post_one_receive() {
    ibv_recv_wr* bad = nullptr;
    const int error = srq_ ? ibv_post_srq_recv(srq_.get(), &receive_, &bad)
                           : ibv_post_recv(to_.get(), &receive_, &bad);
    if (error != 0) must(error, "posting a receive");
  }

  void drain(int count) const {
    std::array<ibv_wc, 16> completions;
    while (count > 0) {
      const int found = ibv_poll_cq(cq_.get(), completions.size(), completions.data());
      if (found < 0) require(false, "ibv_poll_cq");
      for (int i = 0; i < found; ++i) {
        if (completions[i].status != IBV_WC_SUCCESS) require(false, "a work request");
      }
      count -= found;
    }
  }

  Traffic traffic_;
  Pages pages_{kPageSize};
  Owned<ibv_mr> mr_;
  Owned<ibv_cq> cq_;
  Owned<ibv_srq> srq_;
  Owned<ibv_ah> ah_{nullptr, nullptr};
  Owned<ibv_qp> from_;
  Owned<ibv_qp> to_;
  ibv_sge source_ = part(*mr_, 0, traffic_.bytes);
  ibv_sge target_ = part(*mr_, kPageSize / 2, kGrhBytes + traffic_.bytes);
  ibv_send_wr request_{.sg_list = &source_, .num_sge = 1, .opcode = traffic_.opcode};
  ibv_recv_wr receive_{.sg_list = &target_, .num_sge = 1};
};

}  // namespace

double loopback_nanoseconds(std::string_view kind) {
  const auto* traffic = std::ranges::find(kTraffic, kind, &Traffic::name);
  if (traffic == kTraffic.end()) {
    std::string message = "loopback's KIND is one of";
    for (const Traffic& each : kTraffic) message.append(" ").append(each.name);
    throw std::invalid_argument(message);
  }
  alarm(60);
  pin_to(0);
  const Device device;
  Stream stream(device, *traffic);
  // The median leaves out the first samples, and those that another task interrupted.
  constexpr int kBatchesPerSample = 16;
  std::vector<double> samples(1000);
  for (double& sample : samples) {
    const auto start = Clock::now();
    for (int batch = 0; batch < kBatchesPerSample; ++batch) stream.carry_batch();
    sample = seconds_since(start) * 1e9 / kBatchesPerSample / Stream::kBatch;
  }
  return median(std::move(samples));
}

}  // namespace uhca::bench
