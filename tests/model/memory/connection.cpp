#include "tests/model/memory/connection.h"

#include <dlfcn.h>
#include <sys/syscall.h>

namespace uhca::test {
namespace {

// The request's local buffer starts as `bytes`, and is copied back to them at the end.
ibv_wc_status execute(const Endpoint& end, Work work, Bytes bytes) {
  std::memcpy(end.pages.data(), bytes.data(), bytes.size());
  work.local = end.part(0, bytes.size());
  post(end.qp.get(), work);
  const ibv_wc_status status = await(end.cq.get()).status;
  std::memcpy(bytes.data(), end.pages.data(), bytes.size());
  return status;
}

void serve_requests(Channel& channel) {
  const Device device;
  const Endpoint end = channel.endpoint(device, channel.receive<Shape>());
  channel.send(end.remote());
  for (;;) {
    std::vector<u8> bytes(channel.receive<size_t>());
    channel.read(bytes);
    channel.send(execute(end, channel.receive<Work>(), bytes));
    channel.write(bytes);
  }
}

// Other files' static initialisers call this.
decltype(syscall)* libcs_syscall() {
  static void* const found = dlsym(dlopen("libc.so.6", RTLD_NOW | RTLD_NOLOAD), "syscall");
  return reinterpret_cast<decltype(syscall)*>(found);
}

// The look-up allocates, so it comes early: a sanitizer could otherwise map memory of its own where
// a test has just unmapped some.
[[maybe_unused]] auto* const kLookedUpEarly = libcs_syscall();

}  // namespace

void PrintTo(Origin origin, std::ostream* out) {
  *out << (origin == Origin::kPeer ? "Peer" : "Loopback");
}

Connection::Connection(const Device& device, Origin origin, u64 capacity)
    : near_(device, kQueuesOnly) {
  const Shape far{capacity, kQueuesOnly.depth, kQueuesOnly.completions};
  if (origin == Origin::kPeer) {
    peer_.emplace(serve_requests).send(far);
    peer_->connect(device, qp());
    far_buffer_ = peer_->receive<Remote>();
  } else {
    loopback_.emplace(device, far);
    connect(qp(), device.address_of(*loopback_->qp));
    connect(loopback_->qp.get(), device.address_of(*qp()));
    far_buffer_ = loopback_->remote();
  }
}

void Connection::request(const Work& work, Bytes bytes) {
  ibv_wc_status status{};
  if (loopback_) {
    status = execute(*loopback_, work, bytes);
  } else {
    peer_->send(bytes.size());
    peer_->write(bytes);
    peer_->send(work);
    status = peer_->receive<ibv_wc_status>();
    peer_->read(bytes);
  }
  if (status != IBV_WC_SUCCESS) throw std::runtime_error(ibv_wc_status_str(status));
}

void Connection::write(Remote to, ConstBytes bytes) {
  std::vector<u8> copy(bytes.begin(), bytes.end());
  request({.opcode = IBV_WR_RDMA_WRITE, .remote = to}, copy);
}

std::vector<u8> Connection::read(Remote from, u64 size) {
  std::vector<u8> bytes(size);
  request({.opcode = IBV_WR_RDMA_READ, .remote = from}, bytes);
  return bytes;
}

void Connection::send(ibv_sge to, ConstBytes bytes) {
  std::vector<u8> copy(bytes.begin(), bytes.end());
  post_receive(qp(), to);
  request({.opcode = IBV_WR_SEND}, copy);
  require(await_success(near_.cq.get()).byte_len == bytes.size(), "receiving the whole message");
}

u64 Connection::fetch_and_add(Remote word, u64 addend) {
  u64 before = 0;
  request({.opcode = IBV_WR_ATOMIC_FETCH_AND_ADD, .remote = word, .operand = addend},
          writable_bytes_of(before));
  return before;
}

void expect_attached(Connection& connection, Remote region, Bytes bytes) {
  static u64 seed = 1000;
  const std::vector<u8> found = connection.read(region, bytes.size());
  EXPECT_EQ(std::memcmp(found.data(), bytes.data(), bytes.size()), 0) << "a READ found other bytes";
  connection.write(region, pattern(bytes.size(), ++seed));
  EXPECT_TRUE(holds(bytes, seed)) << "a WRITE did not arrive";
}

void expect_detached(Connection& connection, Remote region, Bytes successor) {
  constexpr u64 kSample = 16;
  fill(successor, 77);
  const std::vector<u8> found = connection.read(region, successor.size());
  u64 leaks = 0;
  for (u64 offset = 0; offset + kSample <= found.size(); offset += kSample) {
    leaks += std::memcmp(&found[offset], &successor[offset], kSample) == 0 ? 1 : 0;
  }
  EXPECT_EQ(leaks, 0) << "a READ reached the next memory at the address";
  connection.write(region, pattern(successor.size(), 78));
  EXPECT_TRUE(holds(successor, 77)) << "a WRITE reached the next memory at the address";
}

long unseen_call(long number, u64 a, u64 b, u64 c, u64 d, u64 e) {
  return libcs_syscall()(number, a, b, c, d, e, 0);
}

Bytes map_unseen(u64 address, u64 size) {
  const u64 start = align_down(address, kPageSize);
  const u64 mapped = unseen_call(SYS_mmap, start, address + size - start, kReadAndWrite,
                                 kAnonymous | MAP_FIXED_NOREPLACE, -1);
  require(mapped == start, "mapping pages at the old address");
  return {reinterpret_cast<u8*>(address), size};
}

}  // namespace uhca::test
