// A verbs client with one RC QP and one buffer, which does what each line of its input says and
// answers with a line. With an argument, it starts a thread before it registers memory.
#include <sys/wait.h>
#include <unistd.h>

#include <cinttypes>
#include <cstdio>
#include <cstring>
#include <string>
#include <thread>

#include "tests/support/endpoint.h"

namespace uhca::test {
namespace {

constexpr u32 kBufferBytes = 256 << 10;

class Puppet {
 public:
  Puppet() {
    const QpAddress own = device_.address_of(*qp_);
    std::printf("%u %u %" PRIu64 " %u\n", own.lid, own.qp, Remote::of(*mr_).address, mr_->rkey);
  }

  // A question has its own answer. An order is answered with "ok", or the name of its errno.
  std::string answer(std::string_view verb, const u64* numbers) try {
    if (verb == "holds") return holds(pages_.bytes(), numbers[0]) ? "yes" : "no";
    if (verb == "word") return std::to_string(*reinterpret_cast<volatile u64*>(pages_.data()));
    if (verb == "poll") return ibv_wc_status_str(await(cq_.get()).status);
    if (verb == "event") return ibv_event_type_str(next_event(device_.context()).event_type);
    if (verb == "exhaust-pds") return exhaust_pds();
    if (verb == "fork") return fork_and_scribble();
    return obey(verb, numbers) ? "ok" : "unknown verb";
  } catch (const std::runtime_error& error) {
    return errno != 0 ? strerrorname_np(errno) : error.what();
  }

 private:
  bool obey(std::string_view verb, const u64* numbers) {
    const ibv_sge whole = part(*mr_, 0, kBufferBytes);
    if (verb == "connect") {
      // The numbers are what the other puppet printed at its start.
      remote_ = {numbers[2], static_cast<u32>(numbers[3])};
      connect(qp_.get(), {static_cast<u16>(numbers[0]), static_cast<u32>(numbers[1])},
              {.psn = 0, .timeout = 14, .rnr_timer = 12, .reads = 1});
    } else if (verb == "fill") {
      fill(pages_.bytes(), numbers[0]);
    } else if (verb == "write" || verb == "read") {
      post(qp_.get(),
           {verb == "read" ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE, whole, remote_ + numbers[0]});
    } else if (verb == "send") {
      post(qp_.get(), {.local = whole});
    } else if (verb == "add") {
      post(qp_.get(), {IBV_WR_ATOMIC_FETCH_AND_ADD, part(*mr_, 0, 8), remote_, 0, numbers[0]});
    } else if (verb == "receive") {
      post_receive(qp_.get(), whole);
    } else if (verb == "srq") {
      srq_ = device_.create_srq(100);
    } else if (verb == "register-stack") {
      for (u64 i = 0; i < numbers[0]; ++i)
        more_mrs_.push_back(device_.register_memory(writable_bytes_of(remote_), 0));
    } else if (verb == "close") {
      must(ibv_destroy_qp(qp_.release()));
      must(ibv_dereg_mr(mr_.release()));
      must(ibv_destroy_cq(cq_.release()));
      device_.close();
    } else {
      return false;
    }
    return true;
  }

  std::string fork_and_scribble() {
    const pid_t child = fork();
    if (child == 0) {
      std::memset(pages_.data(), 0xee, kBufferBytes);
      _exit(0);
    }
    int status = -1;
    waitpid(child, &status, 0);
    return status == 0 ? "ok" : "the child failed";
  }

  // Returns the error, once a freed PD has been shown to make room for one more.
  std::string exhaust_pds() {
    ibv_pd* last = nullptr;
    while (ibv_pd* pd = ibv_alloc_pd(device_.context())) last = pd;
    const int error = errno;
    if (ibv_dealloc_pd(last) != 0 || ibv_alloc_pd(device_.context()) == nullptr)
      return "no room was made";
    return strerrorname_np(error);
  }

  Device device_;
  Owned<ibv_cq> cq_ = device_.create_cq(63);
  Owned<ibv_qp> qp_ = device_.create_qp(
      {.send_cq = cq_.get(), .recv_cq = cq_.get(), .cap = {16, 16, 1, 1}, .qp_type = IBV_QPT_RC});
  Pages pages_{kBufferBytes};
  Owned<ibv_mr> mr_ = device_.register_memory(pages_.bytes());
  Owned<ibv_srq> srq_{nullptr, nullptr};
  std::vector<Owned<ibv_mr>> more_mrs_;
  Remote remote_;
};

}  // namespace
}  // namespace uhca::test

int main(int argc, char** /*argv*/) try {
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  if (argc > 1) std::thread(pause).detach();
  uhca::test::Puppet puppet;
  for (char line[256]; std::fgets(line, sizeof line, stdin) != nullptr;) {
    char* rest = line + std::strcspn(line, " \n");
    const std::string_view verb(line, rest);
    uhca::u64 numbers[4];
    for (uhca::u64& number : numbers) number = std::strtoull(rest, &rest, 10);
    std::puts(puppet.answer(verb, numbers).c_str());
  }
} catch (const std::exception& error) {
  std::puts(error.what());
  return 1;
}
