// An RC connection over which a test has its own memory written, read and sent to.
#pragma once

#include "tests/model/memory/program.h"

namespace uhca::test {

// Where the requests come from: another process, or another QP of this one.
enum class Origin { kPeer, kLoopback };
inline constexpr std::array kAllOrigins{Origin::kPeer, Origin::kLoopback};
void PrintTo(Origin origin, std::ostream* out);

// These endpoints have no memory of their own.
inline constexpr Shape kQueuesOnly{.bytes = 0, .depth = 8, .completions = 16};

// Each request has completed when its function returns, and throws if it has failed. It moves
// `capacity` bytes at most.
class Connection {
 public:
  Connection(const Device& device, Origin origin, u64 capacity = kSpan);

  void write(Remote to, ConstBytes bytes);
  std::vector<u8> read(Remote from, u64 size);
  void send(ibv_sge to, ConstBytes bytes);
  u64 fetch_and_add(Remote word, u64 addend);

  // With these the test makes requests of its own, to the buffer at the other end.
  ibv_qp* qp() const { return near_.qp.get(); }
  Remote far_buffer() const { return far_buffer_; }

 private:
  void request(const Work& work, Bytes bytes);

  Endpoint near_;
  std::optional<Endpoint> loopback_;
  std::optional<Peer> peer_;
  Remote far_buffer_;
};

// Expects that a READ of the region finds `bytes`, and that a WRITE to it changes them.
void expect_attached(Connection& connection, Remote region, Bytes bytes);

// Fills `successor`, which lies where the region's memory was, and expects that a WRITE and a READ
// succeed without reaching it.
void expect_detached(Connection& connection, Remote region, Bytes successor);

// Makes a system call that no shim sees, as glibc does within itself.
long unseen_call(long number, u64 a, u64 b, u64 c = 0, u64 d = 0, u64 e = 0);

// Maps pages at a free address by such a call.
Bytes map_unseen(u64 address, u64 size);

}  // namespace uhca::test
