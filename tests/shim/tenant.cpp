// usage: tenant CASE
// Ordinary programs whose descriptors, errno and limits uhca must respect. Each exits with 0 if its
// case holds, and else prints the line that failed.
#include <arpa/inet.h>
#include <fcntl.h>
#include <infiniband/umad.h>
#include <net/if.h>
#include <rdma/rdma_cma.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <span>
#include <string_view>
#include <thread>
#include <vector>

namespace {

int report_fd = STDERR_FILENO;

template <class T>
T checked(T value, int line, const char* text) {
  if (value) return value;
  dprintf(report_fd, "line %d: %s (errno is %d)\n", line, text, errno);
  _exit(1);
}

template <class T>
T with_errno_kept(T value, int line) {
  checked(errno == EDOM, line, "a call that succeeded has changed errno");
  return value;
}

// Each of these yields the value of an expression, which must be true. The second also requires
// that errno stays as it was, and the third that it becomes `error`.
#define CHECK(...) checked((__VA_ARGS__), __LINE__, #__VA_ARGS__)
#define QUIET(...) (errno = EDOM, with_errno_kept(CHECK(__VA_ARGS__), __LINE__))
#define FAILS(error, ...) CHECK((errno = 0, (__VA_ARGS__)) && errno == (error))

constexpr size_t kBufferBytes = 64 << 10;
constexpr size_t kPartOfAPage = 64;  // A region of this size shares no page.
constexpr int kVendorClass = 0x0f;

ibv_device* first_device() { return CHECK(CHECK(ibv_get_device_list(nullptr))[0]); }

void* pages(size_t size) {
  return mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

// One object of each kind.
struct Verbs {
  void release() const {
    QUIET(ibv_destroy_ah(ah) == 0);
    QUIET(ibv_destroy_qp(qp) == 0);
    QUIET(ibv_destroy_srq(srq) == 0);
    QUIET(ibv_destroy_cq(cq) == 0);
    QUIET(ibv_dealloc_mw(window) == 0);
    QUIET(ibv_dereg_mr(mr) == 0);
    QUIET(ibv_dealloc_pd(pd) == 0);
  }

  void close() const {
    QUIET(ibv_destroy_comp_channel(channel) == 0);
    QUIET(ibv_close_device(context) == 0);
  }

  size_t region_bytes = kBufferBytes;
  ibv_device* device = first_device();
  ibv_context* context = QUIET(ibv_open_device(device));
  ibv_pd* pd = QUIET(ibv_alloc_pd(context));
  ibv_comp_channel* channel = QUIET(ibv_create_comp_channel(context));
  ibv_cq* cq = QUIET(ibv_create_cq(context, 16, nullptr, channel, 0));
  ibv_srq_init_attr srq_shape{.attr = {.max_wr = 4, .max_sge = 1}};
  ibv_srq* srq = QUIET(ibv_create_srq(pd, &srq_shape));
  ibv_qp_init_attr shape{.send_cq = cq, .recv_cq = cq, .cap = {4, 4, 1, 1}, .qp_type = IBV_QPT_RC};
  ibv_qp* qp = QUIET(ibv_create_qp(pd, &shape));
  ibv_mr* mr = QUIET(ibv_reg_mr(pd, pages(kBufferBytes), region_bytes, IBV_ACCESS_LOCAL_WRITE));
  ibv_mw* window = QUIET(ibv_alloc_mw(pd, IBV_MW_TYPE_1));
  ibv_ah_attr address{.dlid = 1, .port_num = 1};
  ibv_ah* ah = QUIET(ibv_create_ah(pd, &address));
};

struct Cm {
  Cm() { QUIET(rdma_create_id(channel, &id, nullptr, RDMA_PS_UDP) == 0); }

  int set_option() const {
    uint8_t service = 0;
    return rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &service, sizeof service);
  }

  void expect(rdma_cm_event_type type) const {
    rdma_cm_event* event = nullptr;
    QUIET(rdma_get_cm_event(channel, &event) == 0);
    CHECK(event->event == type);
    rdma_ack_cm_event(event);
  }

  void resolve() {
    sockaddr_in peer{.sin_family = AF_INET, .sin_addr = {inet_addr("198.19.0.2")}};
    CHECK(rdma_resolve_addr(id, nullptr, reinterpret_cast<sockaddr*>(&peer), 5000) == 0);
  }

  rdma_event_channel* channel = CHECK(rdma_create_event_channel());
  rdma_cm_id* id = nullptr;
};

struct Umad {
  Umad() { QUIET((agent = umad_register(port, kVendorClass, 1, 0, nullptr)) >= 0); }

  int port = CHECK(umad_open_port(nullptr, 0) + 1) - 1;
  int agent = -1;
};

void set_limit(int resource, rlim_t value) {
  const rlimit limit{value, value};
  CHECK(setrlimit(resource, &limit) == 0);
}

// Returns the last one.
int use_up_descriptors() {
  set_limit(RLIMIT_NOFILE, 64);
  int last = -1;
  for (int fd = 0; (fd = open("/dev/null", O_RDONLY)) >= 0;) last = fd;
  return last;
}

void close_standard_streams() {
  report_fd = dup(STDERR_FILENO);
  for (const int fd : {0, 1, 2}) close(fd);
}

void standard_streams_are_closed() {
  for (const int fd : {0, 1, 2}) CHECK(fcntl(fd, F_GETFD) < 0);
}

void closed_standard_streams() {
  close_standard_streams();
  const Verbs verbs;
  const Cm cm;
  const Umad umad;
  standard_streams_are_closed();
  for (const int fd : {0, 1, 2}) FAILS(EBADF, write(fd, "text\n", 5) < 0);
  CHECK(cm.set_option() == 0);
  verbs.release();
}

// A thread that logs to a closed stream must never reach a file of ours.
void closed_standard_streams_at_every_moment() {
  ibv_device* device = first_device();
  const Cm cm;
  close_standard_streams();
  std::atomic<bool> done = false;
  std::thread logger([&] {
    while (!done) {
      for (const int fd : {0, 1, 2}) FAILS(EBADF, write(fd, "text\n", 5) < 0);
    }
  });
  std::thread caller([&] {
    while (!done) CHECK(cm.set_option() == 0);
  });
  for (int i = 0; i < 100; ++i) CHECK(ibv_close_device(CHECK(ibv_open_device(device))) == 0);
  done = true;
  logger.join();
  caller.join();
  standard_streams_are_closed();
}

// Closes every descriptor of ours, lets `make` fill their numbers, and goes on with the device.
void use_after_reuse(int (*make)(), size_t region_bytes = kPartOfAPage) {
  const Verbs verbs{region_bytes};
  const std::span region(static_cast<char*>(verbs.mr->addr), region_bytes);
  std::ranges::fill(region, 'r');
  closefrom(3);
  std::array<int, 32> files{};
  for (int& fd : files) fd = make();
  FAILS(EBADF, ibv_alloc_pd(verbs.context) == nullptr);
  FAILS(EBADF, ibv_dereg_mr(verbs.mr) == EBADF);
  ibv_send_wr request{.opcode = IBV_WR_SEND};
  ibv_send_wr* refused = nullptr;
  CHECK(ibv_post_send(verbs.qp, &request, &refused) == EINVAL);
  QUIET(ibv_close_device(verbs.context) == 0);
  for (const int fd : files) {
    char byte = 0;
    const ssize_t result = read(fd, &byte, 1);
    CHECK(result == 0 || (result < 0 && errno == EAGAIN));
    CHECK(lseek(fd, 0, SEEK_END) <= 0);
  }
  for (const int fd : files) CHECK(write(fd, "x", 1) == 1);
  CHECK(std::ranges::count(region, 'r') == std::ssize(region));
}

// Each call gives the next end of a series of pairs.
int next_socket() {
  static std::array<int, 2> pair{};
  static int made = 0;
  if (made % 2 == 0) CHECK(socketpair(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK, 0, pair.data()) == 0);
  return pair[made++ % 2];
}

void errno_tells_only_of_failure() {
  for (int i = 0; i < 20; ++i) {
    const Verbs verbs;
    ibv_port_attr port{};
    QUIET(ibv_query_port(verbs.context, 1, &port) == 0);
    FAILS(EINVAL, ibv_query_port(verbs.context, 9, &port) == EINVAL);
    FAILS(EBUSY, ibv_dealloc_pd(verbs.pd) == EBUSY);
    verbs.release();
    verbs.close();

    Cm cm;
    QUIET(cm.set_option() == 0);
    cm.resolve();
    cm.expect(RDMA_CM_EVENT_ADDR_RESOLVED);
    FAILS(EINVAL, rdma_disconnect(cm.id) != 0);
    QUIET(rdma_destroy_id(cm.id) == 0);

    const Umad umad;
    QUIET(umad_unregister(umad.port, umad.agent) == 0);
    for (const char* path : {"/dev/infiniband/rdma_cm", "/dev/infiniband/umad0",
                             "/sys/class/infiniband/uhca0/ports/1/state"}) {
      close(QUIET(open(path, O_RDONLY) + 1) - 1);
    }
  }
}

void no_descriptor_left() {
  const Verbs verbs;
  Cm cm;
  const Umad umad;
  // The first address makes librdmacm open the device, which takes descriptors under Linux too.
  cm.resolve();
  cm.expect(RDMA_CM_EVENT_ADDR_RESOLVED);
  signal(SIGCHLD, [](int) { CHECK(!"the program has no child"); });
  use_up_descriptors();

  QUIET(cm.set_option() == 0);
  CHECK(rdma_resolve_route(cm.id, 5000) == 0);
  cm.expect(RDMA_CM_EVENT_ROUTE_RESOLVED);
  QUIET(rdma_destroy_id(cm.id) == 0);
  QUIET(rdma_create_id(cm.channel, &cm.id, nullptr, RDMA_PS_TCP) == 0);
  QUIET(umad_unregister(umad.port, umad.agent) == 0);
  QUIET(umad_register(umad.port, kVendorClass, 1, 0, nullptr) >= 0);
  QUIET(if_nametoindex("ib0") != 0);
  FAILS(EMFILE, ibv_create_comp_channel(verbs.context) == nullptr);
  FAILS(EMFILE, ibv_open_device(verbs.device) == nullptr);
  FAILS(EMFILE, open("/dev/infiniband/rdma_cm", O_RDWR) < 0);
  verbs.release();
  FAILS(ECHILD, waitpid(-1, nullptr, WNOHANG | __WALL) < 0);
}

void few_descriptors_left() {
  const Verbs verbs;
  int last = use_up_descriptors();
  close(last--);
  // As under Linux, each of these needs only the descriptor that it returns.
  close(CHECK(open("/dev/infiniband/rdma_cm", O_RDWR) + 1) - 1);
  CHECK(ibv_destroy_comp_channel(CHECK(ibv_create_comp_channel(verbs.context))) == 0);
  while (ibv_open_device(verbs.device) == nullptr) {
    CHECK(errno == EMFILE);
    close(last--);
  }
}

// The MAD is longer than a message on the daemon's socket, and times out since nobody takes it.
void small_file_size_limit() {
  set_limit(RLIMIT_FSIZE, 0);
  constexpr int kLength = 100'000;
  constexpr int kRmppVendorClass = 0x30;
  const Umad umad;
  std::array<uint8_t, 3> oui{0x00, 0x14, 0x05};
  const int agent = umad_register_oui(umad.port, kRmppVendorClass, 1, oui.data(), nullptr);
  CHECK(agent >= 0);
  std::vector<uint8_t> record(umad_size() + kLength);
  const std::array<uint8_t, 27> start{1, kRmppVendorClass, 1, 2};
  auto* mad = static_cast<uint8_t*>(umad_get_mad(record.data()));
  std::memcpy(mad, start.data(), start.size());
  mad[24] = mad[26] = 1;  // RMPP's version, and its flag for an active transfer
  umad_set_addr(record.data(), 0x77, 1, 0, static_cast<int>(0x80010000));
  CHECK(umad_send(umad.port, agent, record.data(), kLength, 10, 0) == 0);
  int length = kLength;
  CHECK(umad_recv(umad.port, record.data(), &length, 60'000) == agent);
  CHECK(umad_status(record.data()) == ETIMEDOUT);
  Verbs{kPartOfAPage}.release();
}

bool main_thread_has_exited() { return access("/proc/self/fd/2", F_OK) != 0; }

// Prints its pid and waits, so that the test can look for its memory among the daemon's files.
void main_thread_exits() {
  std::thread([] {
    while (!main_thread_has_exited()) usleep(1000);
    const Verbs verbs;
    std::printf("%d\n", getpid());
    std::fflush(stdout);
    std::getchar();
    verbs.release();
    _exit(0);
  }).detach();
  pthread_exit(nullptr);
}

long repetitions() {
  const char* given = std::getenv("UHCA_TEST_OPENS");
  return CHECK(given != nullptr ? std::strtol(given, nullptr, 10) : 3000);
}

void opens_devices() {
  ibv_device* device = first_device();
  for (long left = repetitions(); left > 0; --left) {
    CHECK(ibv_close_device(CHECK(ibv_open_device(device))) == 0);
  }
}

void opens_channels() {
  for (long left = repetitions(); left > 0; --left) {
    rdma_destroy_event_channel(CHECK(rdma_create_event_channel()));
  }
}

void calls_rdma_cm() {
  const Cm cm;
  for (long left = 10 * repetitions(); left > 0; --left) CHECK(cm.set_option() == 0);
}

// The test ends the daemon once this has printed a line.
void outlives_the_daemon() {
  const Verbs verbs;
  Cm cm;
  const Umad umad;
  sockaddr_in group{.sin_family = AF_INET, .sin_addr = {inet_addr("239.1.2.3")}};
  cm.resolve();
  cm.expect(RDMA_CM_EVENT_ADDR_RESOLVED);
  CHECK(rdma_join_multicast(cm.id, reinterpret_cast<sockaddr*>(&group), nullptr) == 0);
  CHECK(ibv_req_notify_cq(verbs.cq, 0) == 0);
  std::puts("ready");
  std::fflush(stdout);

  ibv_cq* cq = nullptr;
  void* cookie = nullptr;
  FAILS(EIO, ibv_get_cq_event(verbs.channel, &cq, &cookie) != 0);
  ibv_async_event event{};
  QUIET(ibv_get_async_event(verbs.context, &event) == 0);
  CHECK(event.event_type == IBV_EVENT_DEVICE_FATAL);
  FAILS(EIO, ibv_get_async_event(verbs.context, &event) != 0);

  ibv_device_attr limits{};
  ibv_ah_attr address = verbs.address;
  FAILS(EIO, ibv_query_device(verbs.context, &limits) == EIO);
  FAILS(EIO, ibv_create_ah(verbs.pd, &address) == nullptr);
  FAILS(EIO, ibv_alloc_pd(verbs.context) == nullptr);
  FAILS(EIO, ibv_create_comp_channel(verbs.context) == nullptr);
  verbs.release();
  verbs.close();

  rdma_cm_event* cm_event = nullptr;
  FAILS(EIO, cm.set_option() != 0);
  FAILS(EIO, rdma_get_cm_event(cm.channel, &cm_event) != 0);
  QUIET(rdma_leave_multicast(cm.id, reinterpret_cast<sockaddr*>(&group)) == 0);
  QUIET(rdma_destroy_id(cm.id) == 0);

  std::array<char, 512> record{};
  FAILS(EIO, read(umad.port, record.data(), record.size()) < 0);
  FAILS(EIO, umad_register(umad.port, kVendorClass, 1, 0, nullptr) < 0);
  QUIET(umad_unregister(umad.port, umad.agent) == 0);
  QUIET(umad_close_port(umad.port) == 0);
}

}  // namespace

int main(int argc, char** argv) {
  const std::map<std::string_view, void (*)()> cases{
      {"standard-streams-are-closed", standard_streams_are_closed},
      {"closed-standard-streams", closed_standard_streams},
      {"closed-standard-streams-at-every-moment", closed_standard_streams_at_every_moment},
      {"reused-for-files", [] { use_after_reuse([] { return memfd_create("own", 0); }); }},
      {"reused-for-null", [] { use_after_reuse([] { return open("/dev/null", O_RDWR); }); }},
      {"reused-for-sockets", [] { use_after_reuse(next_socket); }},
      {"reused-with-shared-pages", [] { use_after_reuse(next_socket, kBufferBytes); }},
      {"errno", errno_tells_only_of_failure},
      {"no-descriptor-left", no_descriptor_left},
      {"few-descriptors-left", few_descriptors_left},
      {"small-file-size-limit", small_file_size_limit},
      {"main-thread-exits", main_thread_exits},
      {"opens-devices", opens_devices},
      {"opens-channels", opens_channels},
      {"calls-rdma-cm", calls_rdma_cm},
      {"outlives-the-daemon", outlives_the_daemon},
  };
  CHECK(argc == 2 && cases.contains(argv[1]));
  cases.at(argv[1])();
}
