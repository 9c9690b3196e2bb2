// A pcap file of InfiniBand packets, or of Ethernet frames.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "base/event_loop.h"
#include "base/fd.h"

namespace uhca::model {

class Capture {
 public:
  static Result<std::unique_ptr<Capture>> create(EventLoop& loop, const std::string& path,
                                                 bool is_ethernet = false);
  Capture(EventLoop& loop, std::string path, Fd file, bool is_ethernet);
  ~Capture() { static_cast<void>(flush()); }

  // Adds a frame, from its LRH to its VCRC or without its FCS. It is in the file before the loop
  // next sleeps.
  void write(ConstBytes frame);
  // After one failure nothing more is written, and every call reports it.
  Result<> flush();

 private:
  EventLoop& loop_;
  std::string path_;
  Fd file_;
  bool is_ethernet_;
  std::vector<u8> buffer_;
  Result<> outcome_;
  EventLoop::Handle flush_;
};

}  // namespace uhca::model
