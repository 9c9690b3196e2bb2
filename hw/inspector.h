// An *inspector* watches one context under --strict. It finds the program's misuses of the device,
// and decides when the device takes a liberty. Only the model has one.
//
// A device sees WQEs, but not who posted them or when their completions were polled. So the driver
// tells the inspector of each verb. It tells of one post or completion at a time, in their order.
#pragma once

#include <infiniband/mlx5dv.h>

#include <array>
#include <optional>
#include <string_view>

#include "base/types.h"

namespace uhca::hw {

enum class Misuse : u8 {
  kChangedBuffer,
  kFreedBuffer,
  kDeregisteredBuffer,
  kUnmappedRegion,
  kMissingFence,
  kTooManyReads,
  kNoReceive,
  kMtuMismatch,
  kPsnMismatch,
  kAccessMismatch,
  kDepthMismatch,
  kCqOverflow,
  kUnsignalledQueue,
};

// A user sees these names, and switches kinds off by them.
inline constexpr std::array<std::string_view, raw(Misuse::kUnsignalledQueue) + 1> kMisuseNames{
    "changed-buffer", "freed-buffer", "deregistered-buffer", "unmapped-region", "missing-fence",
    "too-many-reads", "no-receive",   "mtu-mismatch",        "psn-mismatch",    "access-mismatch",
    "depth-mismatch", "cq-overflow",  "unsignalled-queue"};

// The return addresses of the program's innermost calls, followed by zeros.
using CallSite = std::array<uintptr_t, 3>;

// A call that had a part in a misuse.
struct Deed {
  std::string_view action;  // An example is "posted". It is empty if there was no such call.
  CallSite site{};
};

struct Finding {
  Misuse kind{};
  std::string_view text;      // It names the queue, the request, the rule and the cure.
  std::array<Deed, 2> deeds;  // The first is the one at fault.
};

// What an inspector needs of the driver. It calls these from any thread, even inside the program's
// allocator, so they must neither allocate nor take a lock.
class InspectedDriver {
 public:
  // Returns where the process has the bytes that an SGE names, unless they are not its own memory.
  virtual std::optional<u64> locate(u32 lkey, u64 address, u32 length) const = 0;
  virtual CallSite call_site() const = 0;
  virtual void report(const Finding& finding) = 0;

 protected:
  ~InspectedDriver() = default;
};

struct ReceiveQueueId {
  bool shared = false;
  u32 number = 0;  // It is an SRQ's if the queue is shared, and otherwise a QP's.

  auto operator<=>(const ReceiveQueueId&) const = default;
};

// No method throws, or changes errno.
class Inspector {
 public:
  virtual ~Inspector() = default;

  // A QP is added while it is in RESET. `depth` is its max_send_wr. `orders_events` says that its
  // sends have a CQ of their own, with a channel.
  virtual void add_qp(QpNumber qp, u32 depth, bool orders_events) = 0;
  // This comes before a QP changes. `ends` says that it is to be reset or put in error.
  virtual void changing_qp(QpNumber qp, bool ends) = 0;
  virtual void reset_qp(QpNumber qp) = 0;
  // These three come before the object goes, since its number may be used again at once.
  virtual void remove_qp(QpNumber qp) = 0;
  virtual void remove_srq(SrqNumber srq) = 0;
  virtual void deregistering(u32 lkey, ConstBytes memory) = 0;

  // The WQE lies between these counters. The device leaves it alone until this call.
  virtual void posted_send(QpNumber qp, u16 start, u16 end, u64 wr_id, const CallSite& site) = 0;
  // The driver copies these bytes into the WQE of a request that it has yet to post.
  virtual void inlining(QpNumber qp, u64 wr_id, ConstBytes data) = 0;
  // The request's CQE will have `counter` as its WQE counter.
  virtual void posted_receive(ReceiveQueueId queue, u16 counter, const ibv_recv_wr& request,
                              const CallSite& site) = 0;

  // This comes before each poll, and needs no order with the other calls.
  virtual void polling(CqNumber cq) = 0;
  // Returns how many polls may miss a CQE, which is the `ordinal`th of a CQ that has no channel.
  virtual u32 polls_to_miss(const mlx5_cqe64& cqe, u64 ordinal) const = 0;
  virtual void polled(const mlx5_cqe64& cqe, u64 wr_id) = 0;
};

}  // namespace uhca::hw
