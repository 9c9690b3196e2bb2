#pragma once

#include <string_view>

namespace uhca::bench {

// The nanoseconds that one thread takes to post, carry and poll one message between two QPs of its
// own. No cache line crosses between CPUs, so the figure is steady enough to show a few percent.
// `kind` is write, inline-write, send, srq-send, ud-send or fetch-add.
double loopback_nanoseconds(std::string_view kind);

}  // namespace uhca::bench
