// The socket of QEMU's x-pci-proxy-dev, on which a PCI device in another process gets its accesses.
#pragma once

#include <array>
#include <cstring>
#include <functional>
#include <vector>

#include "base/event_loop.h"
#include "base/fd.h"

namespace uhca::model {

enum class ProxyCommand : u32 {
  kMemoryMap = 0,
  kReturn = 1,
  kConfigWrite = 2,
  kConfigRead = 3,
  kBarWrite = 4,
  kBarRead = 5,
  kLegacyInterrupt = 6,
  kReset = 7,
};

// These payloads have the layout of QEMU's own structures.
struct ProxyMemoryMap {
  static constexpr size_t kMaxRegions = 8;
  std::array<u64, kMaxRegions> addresses;
  std::array<u64, kMaxRegions> sizes;
  std::array<u64, kMaxRegions> file_offsets;
};

struct ProxyConfigAccess {
  u32 offset;
  u32 value;
  u32 length;
};

struct ProxyBarAccess {
  u64 address;  // It is a physical address of the guest.
  u64 value;
  u32 length;
};

struct ProxyMessage {
  ProxyCommand command{};
  std::array<u8, sizeof(ProxyMemoryMap)> payload{};
  std::vector<Fd> descriptors;
};

class ProxyLink {
 public:
  // If the handler fails, the link ends and calls `failed`. If QEMU exits, it only falls silent.
  using Handler = std::function<Result<>(const ProxyMessage&)>;

  explicit ProxyLink(Fd socket) : socket_(std::move(socket)) {}
  Result<> start(EventLoop& loop, Handler handler, std::function<void(const Error&)> failed);

  // The guest's processor stands still until its access has this answer.
  void reply(u64 value);

 private:
  struct Header {
    ProxyCommand command;
    u32 padding;
    u64 payload_bytes;
  };
  static_assert(sizeof(Header) == 16);

  Result<bool> receive();  // It returns true once message_ is whole.
  bool receive_into(Bytes rest);

  Fd socket_;
  EventLoop::Handle watch_;
  Header header_{};
  ProxyMessage message_;
  size_t received_ = 0;
};

}  // namespace uhca::model
