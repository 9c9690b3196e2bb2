// The Bus is all that the driver knows of what it drives: a card behind VFIO, or the model.
#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

#include "base/event_loop.h"
#include "base/fd.h"
#include "base/observers.h"
#include "base/result.h"
#include "base/types.h"
#include "hw/doorbell.h"
#include "hw/layout/health.h"

namespace uhca::hw {

// Memory that the bus allocated: zeroed, page-aligned and contiguous for the device.
struct DmaRange {
  u8* host = nullptr;
  Iova iova{};
  size_t size = 0;
};

// No process has an address from here on, unless it asks the kernel for one.
inline constexpr u64 kUserAddressEnd = u64{1} << 48;

// Memory of the application's own, to be made reachable by the device.
struct DmaRequest {
  void* address = nullptr;  // need not be aligned
  size_t length = 0;
  bool writable = false;
  // The pages are contiguous for the device, and the IOVA of `address` is congruent to it modulo
  // this power of two. That lets a memory key describe them with a few large pages.
  u64 alignment = kPageSize;
  bool for_peers = false;  // Other adapters may read it.
};

// What every process that uses a device has. Thread-safe.
class Bus {
 public:
  virtual ~Bus() = default;

  // The IOVA is aligned to the size rounded up to a power of two, or to 2 MiB if that is less.
  virtual Result<DmaRange> allocate(size_t size) = 0;
  virtual void free(const DmaRange& range) = 0;

  // Returns the IOVA of request.address. Once unmap returns, the device cannot reach the memory.
  virtual Result<Iova> map(const DmaRequest& request) = 0;
  virtual void unmap(Iova iova) = 0;

  // On-demand paging, which only the model's bus has, since VFIO pins. follow() touches no page. It
  // lets the device reach whatever the process has at the addresses at each moment, and returns the
  // IOVA of the first. A key lists only the first page of such a range, and the rest follow on.
  virtual bool can_follow() const { return false; }
  virtual Result<Iova> follow(Bytes /*addresses*/) {
    return fail(EOPNOTSUPP, "VFIO pins its pages, so only a software card pages on demand");
  }
  virtual void unfollow(Bytes /*addresses*/) {}

  // How the device reaches a mapping, for `uhca status`: "pinned", "shared", "copied: why".
  virtual std::string describe(Iova iova) = 0;

  // Valid until the bus is destroyed.
  virtual Result<Uar> map_uar(u32 index) = 0;

  // BAR 0, with values in host order. A client may use the clock and device memory.
  virtual u32 read32(u64 offset) = 0;
  virtual void write32(u64 offset, u32 value) = 0;
  // Maps device memory for a program that stores to it by itself, until the bus is destroyed.
  virtual Result<u8*> map_device_memory(u64 /*offset*/, u64 /*size*/) {
    return fail(EOPNOTSUPP, "only a client can map device memory");
  }
};

enum class BusKind : u32 { kVfio = 1, kModel = 2 };

// What the owner hands a client process so that it can open a Bus of its own.
struct BusGrant {
  BusKind kind{};
  u64 id = 0;
  std::vector<u8> parameters;
  std::vector<Fd> descriptors;
};

struct PciIdentity {
  std::string address;  // 0000:3b:00.0
  u16 vendor = 0;
  u16 device = 0;
  u8 revision = 0;
  int numa_node = -1;
  // These two are known once the function has been opened.
  bool has_reset = false;
  bool relaxed_ordering = false;  // PCI's device control allows it.
};

// What the one process that owns the device has besides.
class OwnerBus : public Bus {
 public:
  virtual const PciIdentity& identity() const = 0;
  // Resets this one function, if its identity says that it can be.
  virtual Result<> reset() = 0;
  // Turns bus mastering on or off.
  virtual Result<> allow_dma(bool allow) = 0;

  // These fail on a virtual function, which has no gateway.
  virtual Result<u32> read_gateway(GatewayRegister which) = 0;
  virtual Result<> write_gateway(GatewayRegister which, u32 value) = 0;

  // Has `loop` call `handler` after each interrupt of the vector, for as long as the result lives.
  virtual Result<ObserverToken> connect(u32 vector, EventLoop& loop,
                                        std::function<void()> handler) = 0;

  // Called on every turn of a loop that waits for the device.
  virtual void idle() = 0;

  // `memory` is the client's /proc/self/mem, if it could open it; only the model has use for it.
  virtual Result<BusGrant> admit(pid_t client, Fd memory) = 0;
  // Releases what the client left mapped. Destroy its objects first.
  virtual void evict(u64 grant_id) = 0;

  // The owner's own memory goes through the same kind of bus as a client's.
  Result<DmaRange> allocate(size_t size) final { return own_->allocate(size); }
  void free(const DmaRange& range) final { own_->free(range); }
  Result<Iova> map(const DmaRequest& request) final { return own_->map(request); }
  void unmap(Iova iova) final { own_->unmap(iova); }
  bool can_follow() const final { return own_->can_follow(); }
  Result<Iova> follow(Bytes addresses) final { return own_->follow(addresses); }
  void unfollow(Bytes addresses) final { own_->unfollow(addresses); }
  std::string describe(Iova iova) final { return own_->describe(iova); }

 protected:
  std::unique_ptr<Bus> own_;
};

}  // namespace uhca::hw
