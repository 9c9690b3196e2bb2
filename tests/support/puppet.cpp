// A verbs client with one RC QP and one buffer, which does what each line of its input says and
// answers with a line. With an argument, it starts a thread before it registers memory.
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cinttypes>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>
#include <thread>

namespace {

constexpr uint32_t kBufferBytes = 256 << 10;
constexpr int kPatienceMs = 30'000;
constexpr int kEveryAccess = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE |
                             IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;

template <class T>
T* needed(T* object, const char* what) {
  if (object != nullptr) return object;
  std::printf("%s: %s\n", what, std::strerror(errno));
  std::exit(1);
}

uint8_t pattern(uint64_t seed, uint32_t offset) { return offset * seed + offset / 251; }

class Puppet {
 public:
  Puppet() {
    ibv_device** devices = needed(ibv_get_device_list(nullptr), "list");
    context_ = needed(ibv_open_device(needed(devices[0], "device")), "open");
    ibv_free_device_list(devices);
    pd_ = needed(ibv_alloc_pd(context_), "pd");
    cq_ = needed(ibv_create_cq(context_, 63, nullptr, nullptr, 0), "cq");
    ibv_qp_init_attr shape{
        .send_cq = cq_, .recv_cq = cq_, .cap = {16, 16, 1, 1}, .qp_type = IBV_QPT_RC};
    qp_ = needed(ibv_create_qp(pd_, &shape), "qp");
    buffer_ = static_cast<uint8_t*>(
        mmap(nullptr, kBufferBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    mr_ = needed(ibv_reg_mr(pd_, buffer_, kBufferBytes, kEveryAccess), "mr");
    ibv_port_attr port{};
    ibv_query_port(context_, 1, &port);
    std::printf("%u %u %" PRIuPTR " %u\n", port.lid, qp_->qp_num,
                reinterpret_cast<uintptr_t>(buffer_), mr_->rkey);
  }

  std::string obey(std::string_view verb, const uint64_t* numbers) {
    if (verb == "connect") return result(connect(numbers));
    if (verb == "fill") return fill(numbers[0]);
    if (verb == "holds") return holds(numbers[0]) ? "yes" : "no";
    if (verb == "word") return std::to_string(*reinterpret_cast<volatile uint64_t*>(buffer_));
    if (verb == "write") return result(post(IBV_WR_RDMA_WRITE, kBufferBytes, numbers[0]));
    if (verb == "read") return result(post(IBV_WR_RDMA_READ, kBufferBytes, numbers[0]));
    if (verb == "send") return result(post(IBV_WR_SEND, kBufferBytes, 0));
    if (verb == "add") return result(post(IBV_WR_ATOMIC_FETCH_AND_ADD, 8, numbers[0]));
    if (verb == "receive") return result(receive());
    if (verb == "poll") return completion();
    if (verb == "event") return event();
    if (verb == "fork") return fork_and_scribble();
    if (verb == "srq") return make_srq();
    if (verb == "register-stack") return register_stack(numbers[0]);
    if (verb == "exhaust-pds") return exhaust_pds();
    if (verb == "close") return result(close());
    return "unknown verb";
  }

 private:
  static std::string result(int error) { return error == 0 ? "ok" : strerrorname_np(error); }

  // `peer` is what the other puppet printed at its start.
  int connect(const uint64_t* peer) {
    remote_address_ = peer[2];
    remote_key_ = peer[3];
    ibv_qp_attr attr{.qp_state = IBV_QPS_INIT,
                     .path_mtu = IBV_MTU_4096,
                     .dest_qp_num = static_cast<uint32_t>(peer[1]),
                     .qp_access_flags = kEveryAccess,
                     .ah_attr = {.dlid = static_cast<uint16_t>(peer[0]), .port_num = 1},
                     .max_rd_atomic = 1,
                     .max_dest_rd_atomic = 1,
                     .min_rnr_timer = 12,
                     .port_num = 1,
                     .timeout = 14,
                     .retry_cnt = 7,
                     .rnr_retry = 7};
    int error = 0;
    for (const int mask : {IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
                           IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                               IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
                           IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN |
                               IBV_QP_MAX_QP_RD_ATOMIC}) {
      if (error == 0) error = ibv_modify_qp(qp_, &attr, mask | IBV_QP_STATE);
      attr.qp_state = static_cast<ibv_qp_state>(attr.qp_state + 1);
    }
    return error;
  }

  std::string fill(uint64_t seed) {
    for (uint32_t i = 0; i < kBufferBytes; ++i) buffer_[i] = pattern(seed, i);
    return "ok";
  }

  bool holds(uint64_t seed) const {
    for (uint32_t i = 0; i < kBufferBytes; ++i) {
      if (buffer_[i] != pattern(seed, i)) return false;
    }
    return true;
  }

  ibv_sge entry(uint32_t length) const {
    return {reinterpret_cast<uintptr_t>(buffer_), length, mr_->lkey};
  }

  // `operand` is an atomic's addend, or an offset into the peer's buffer.
  int post(ibv_wr_opcode opcode, uint32_t length, uint64_t operand) {
    ibv_sge local = entry(length);
    ibv_send_wr request{
        .sg_list = &local, .num_sge = 1, .opcode = opcode, .send_flags = IBV_SEND_SIGNALED};
    if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
      request.wr.atomic = {remote_address_, operand, 0, remote_key_};
    } else {
      request.wr.rdma = {remote_address_ + operand, remote_key_};
    }
    ibv_send_wr* refused = nullptr;
    return ibv_post_send(qp_, &request, &refused);
  }

  int receive() {
    ibv_sge local = entry(kBufferBytes);
    ibv_recv_wr request{.sg_list = &local, .num_sge = 1};
    ibv_recv_wr* refused = nullptr;
    return ibv_post_recv(qp_, &request, &refused);
  }

  std::string completion() {
    ibv_wc done{};
    for (int waited = 0; waited < kPatienceMs; ++waited, usleep(1000)) {
      if (ibv_poll_cq(cq_, 1, &done) == 1) return ibv_wc_status_str(done.status);
    }
    return "no completion";
  }

  std::string event() {
    pollfd ready{.fd = context_->async_fd, .events = POLLIN};
    ibv_async_event event{};
    if (poll(&ready, 1, kPatienceMs) != 1 || ibv_get_async_event(context_, &event) != 0) {
      return "no event";
    }
    ibv_ack_async_event(&event);
    return ibv_event_type_str(event.event_type);
  }

  std::string fork_and_scribble() {
    const pid_t child = fork();
    if (child == 0) {
      std::memset(buffer_, 0xee, kBufferBytes);
      _exit(0);
    }
    int status = -1;
    waitpid(child, &status, 0);
    return status == 0 ? "ok" : "the child failed";
  }

  std::string make_srq() {
    ibv_srq_init_attr shape{.attr = {.max_wr = 100, .max_sge = 1}};
    return result(ibv_create_srq(pd_, &shape) != nullptr ? 0 : errno);
  }

  std::string register_stack(uint64_t times) {
    for (uint64_t i = 0; i < times; ++i) {
      if (ibv_reg_mr(pd_, this, sizeof *this, 0) == nullptr) return result(errno);
    }
    return "ok";
  }

  // Ends with the error, once a freed PD has been shown to make room for one more.
  std::string exhaust_pds() {
    ibv_pd* last = nullptr;
    while (ibv_pd* pd = ibv_alloc_pd(context_)) last = pd;
    const int error = errno;
    if (ibv_dealloc_pd(last) != 0 || ibv_alloc_pd(context_) == nullptr) return "no room was made";
    return result(error);
  }

  int close() {
    if (const int error = ibv_destroy_qp(qp_)) return error;
    if (const int error = ibv_dereg_mr(mr_)) return error;
    if (const int error = ibv_destroy_cq(cq_)) return error;
    if (const int error = ibv_dealloc_pd(pd_)) return error;
    return ibv_close_device(context_) == 0 ? 0 : errno;
  }

  ibv_context* context_;
  ibv_pd* pd_;
  ibv_cq* cq_;
  ibv_qp* qp_;
  uint8_t* buffer_;
  ibv_mr* mr_;
  uint64_t remote_address_ = 0;
  uint32_t remote_key_ = 0;
};

}  // namespace

int main(int argc, char** /*argv*/) {
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  if (argc > 1) std::thread(pause).detach();
  Puppet puppet;
  for (char line[256]; std::fgets(line, sizeof line, stdin) != nullptr;) {
    char* rest = line + std::strcspn(line, " \n");
    const std::string_view verb(line, rest);
    uint64_t numbers[4];
    for (uint64_t& number : numbers) number = std::strtoull(rest, &rest, 10);
    std::puts(puppet.obey(verb, numbers).c_str());
  }
}
