// QEMU's qtest socket, which reads and writes the guest's physical addresses.
#pragma once

#include <deque>
#include <functional>
#include <string>

#include "base/event_loop.h"
#include "base/fd.h"

namespace uhca::model {

// This never waits for QEMU, which carries the requests out in order.
class Qtest {
 public:
  Qtest(EventLoop& loop, Fd socket) : loop_(loop), socket_(std::move(socket)) {}
  Result<> start();

  // Sends a line such as "readl 0xfed9001c", and later hands the value of a read to `answer`.
  void request(const std::string& line, std::function<void(u64)> answer = {});

 private:
  void flush();
  void receive();

  EventLoop& loop_;
  Fd socket_;
  EventLoop::Handle watch_;
  std::string unsent_;
  std::string unread_;
  bool awaiting_room_ = false;
  std::deque<std::function<void(u64)>> answers_;
};

}  // namespace uhca::model
