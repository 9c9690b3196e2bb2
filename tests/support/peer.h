// A second process, on another node, that runs a function of this executable.
#pragma once

#include <gtest/gtest.h>

#include <initializer_list>
#include <string>

#include "base/fd.h"
#include "tests/support/endpoint.h"

namespace uhca::test {

class Channel {
 public:
  explicit Channel(Fd socket) : socket_(std::move(socket)) {}

  template <class T>
  void send(const T& value) {
    write(bytes_of(value));
  }

  template <class T>
  T receive() {
    T value{};
    read(writable_bytes_of(value));
    return value;
  }

  template <class T>
  T trade(const T& value) {
    send(value);
    return receive<T>();
  }

  void meet() { trade('m'); }  // returns once the other side has called it too
  bool readable() const { return is_readable(socket_.get(), {}); }

  // Connects the QP to the one that the other side passes.
  void connect(const Device& device, ibv_qp* qp, const Link& link = {});
  // Makes an endpoint, and connects its QP in that way.
  Endpoint endpoint(const Device& device, const Shape& shape = {}, const Link& link = {});

  void write(ConstBytes bytes);
  void read(Bytes bytes);

 private:
  Fd socket_;
};

class Peer : public Channel {
 public:
  // Expectations that fail in `main` fail finish().
  explicit Peer(void (*main)(Channel&), const char* node = "host1");
  ~Peer();

  pid_t pid() const { return pid_; }
  testing::AssertionResult finish();

 private:
  Peer(std::pair<Fd, Fd> sockets, void (*main)(Channel&), const char* node);

  pid_t launcher_ = 0;
  pid_t pid_ = 0;
};

// Runs the uhca command that the test was started under, and requires that it succeed. Returns
// what it printed.
std::string uhca(std::initializer_list<const char*> arguments);

// A count from the environment, for the long form of a test.
u64 setting(const char* variable, u64 fallback);

// Makes the calling process's process_vm_readv and process_vm_writev fail.
void deny_cross_process_copies();

}  // namespace uhca::test
