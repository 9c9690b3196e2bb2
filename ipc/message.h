// Messages on the daemon's socket, which is SOCK_SEQPACKET. The shim uses this too, so it needs
// nothing but libc, and its functions return zero or a positive errno. No descriptor that they make
// or receive is 0, 1 or 2.
#pragma once

#include <array>
#include <cstdlib>
#include <cstring>
#include <string_view>

#include "base/fd.h"
#include "ipc/protocol.h"

namespace uhca::ipc {

inline constexpr size_t kMaxInlineBytes = size_t{16} << 10;  // a longer body travels in a memfd
inline constexpr size_t kMaxBodyBytes = size_t{64} << 20;
inline constexpr size_t kMaxDescriptors = 16;

// Longer than the deadline of a firmware command.
inline constexpr int kReplyTimeoutMs = 90'000;
inline constexpr int kForever = -1;

enum Flags : u16 {
  kNoReply = 1 << 0,
  kReplyAside = 1 << 1,  // the reply goes to the last descriptor, not to the connection
  kBodyAside = 1 << 2,   // the body is in a memfd that follows all other descriptors
  // A client that cannot make a memfd sends a long body in pieces. Each piece's `status` names the
  // sending thread, since other threads' messages may come in between.
  kContinued = 1 << 3,     // another piece follows this one
  kContinuation = 1 << 4,  // another piece came before this one
};

struct Header {
  Op op{};
  u16 flags = 0;
  u32 version = kVersion;
  int status = 0;  // of a reply: zero, or an errno with the message as the body
  u32 size = 0;    // of the body; send() fills it in
};

// The body is `head` followed by `tail`.
struct Outgoing {
  Header header;
  ConstBytes head;
  ConstBytes tail;
  std::span<const int> descriptors;
};

class Incoming {
 public:
  Incoming() = default;
  Incoming(const Incoming&) = delete;
  Incoming& operator=(const Incoming&) = delete;
  ~Incoming() { std::free(buffer_); }

  // ECONNRESET if the peer has gone, EBADMSG for a malformed message, EPROTO for another version.
  // `flags` are recvmsg's.
  int receive(int socket, int flags);
  void clear();  // closes the descriptors, and keeps the buffer for the next message
  bool replace_body(ConstBytes body);  // false if there is no memory for it

  const Header& header() const { return header_; }
  ConstBytes body() const { return {buffer_, header_.size}; }
  std::span<Fd> descriptors() { return std::span(descriptors_).first(descriptor_count_); }
  Fd take_last_descriptor();

 private:
  bool reserve(size_t size);
  int load_body(Fd file, size_t size);

  Header header_;
  u8* buffer_ = nullptr;
  size_t capacity_ = 0;
  std::array<Fd, kMaxDescriptors> descriptors_;
  size_t descriptor_count_ = 0;
};

int connect(const char* socket_path, Fd& connection);

// Never raises SIGPIPE or SIGXFSZ. `flags` are sendmsg's.
int send(int socket, const Outgoing& message, int flags);

// Whether a message is expected to bring descriptors, for which 0, 1 and 2 must be kept clear.
enum class Brings : u8 { kBytes, kDescriptors };

// These two wait, whether or not the socket is non-blocking, and resume after a signal. Only a
// client may call the first, because only the daemon joins pieces.
int send_within(int socket, const Outgoing& message, int timeout_ms);
int receive_within(int socket, Incoming& message, int timeout_ms, Brings brings = Brings::kBytes);

// Sends the first request of a connection that nobody else knows yet, and returns the reply's
// status. With kForever it is a blocking system call: a signal gives EINTR unless SA_RESTART is
// set, and the thread can be cancelled.
int introduce(int socket, const Outgoing& request, int timeout_ms = kReplyTimeoutMs);

// Sends a request and waits for the reply on a socket made for the purpose. Any number of threads
// and processes may therefore call on one connection, while the daemon sends other messages on it.
// Returns the reply's status.
int call(int socket, Outgoing request, Incoming& reply);

// Makes `channel` a connection on which the daemon sends nothing but bare event records.
int open_event_channel(const char* socket_path, Fd& channel);

inline ConstBytes text_bytes(std::string_view text) {
  return {reinterpret_cast<const u8*>(text.data()), text.size()};
}

inline std::string_view text_of(ConstBytes bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

}  // namespace uhca::ipc
