// What the verbs need from the process that owns the device.
#pragma once

#include <infiniband/verbs.h>

#include <atomic>
#include <string_view>
#include <vector>

#include "hw/bus.h"
#include "hw/command_channel.h"
#include "hw/device_info.h"
#include "verbs/datapath/explainer.h"
#include "verbs/datapath/failure.h"
#include "verbs/flow_rule.h"
#include "verbs/roce_peer.h"

namespace uhca::verbs {

// A raw packet QP goes by its SQ, or by its RQ if it has no SQ.
enum class ObjectKind : u8 { kCq, kQp, kSrq, kKey, kSq, kRq };

struct ObjectId {
  ObjectKind kind{};
  u32 number = 0;  // a key's number is its index
};

// The events of an object that the application has read, and so must acknowledge.
struct EventCounts {
  u32 async = 0;
  u32 completion = 0;
};

// An XRC domain, which processes share by opening the same file.
struct XrcdRequest {
  int fd = -1;  // -1 for a private domain
  int open_flags = 0;
};

// The verbs build their own commands and pass them to execute(). The host notes each object that a
// command creates, and destroys those that are left when the client goes away. Thread-safe.
class Host : public hw::CommandChannel, public Explainer {
 public:
  virtual hw::Bus& bus() = 0;
  virtual const hw::DeviceInfo& info() const = 0;

  virtual Result<ibv_port_attr> query_port(u8 port) = 0;
  virtual Result<std::vector<ibv_gid>> query_gids(u8 port) = 0;
  virtual Result<std::vector<u16>> query_pkeys(u8 port) = 0;
  // On Ethernet. While ARP has no answer, a client waits and at last gets ETIMEDOUT. The daemon's
  // own host cannot wait, and gives EINPROGRESS.
  virtual Result<RocePeer> find_peer(const ibv_ah_attr& address) = 0;

  // From now on the object's async events carry `cookie` as their element. For a CQ with a channel,
  // each completion event writes the 8-byte cookie to `channel_fd`, which the host duplicates.
  virtual Result<> subscribe(ObjectId object, u64 cookie, int channel_fd) = 0;
  // Takes the object's unread events out of their descriptors.
  virtual Result<EventCounts> unsubscribe(ObjectId object) = 0;

  // Shared objects are counted: DEALLOC_XRCD and DESTROY_QP reach the device with the last holder.
  // The host resets a QP before it destroys it.
  virtual Result<u32> open_xrcd(const XrcdRequest& request) = 0;
  virtual Result<> open_xrc_target(u32 xrcd, QpNumber qp) = 0;

  // The flow tables are the owner's. A rule is known by the number that adding it returns.
  virtual Result<u32> add_flow_rule(const FlowRule& rule) = 0;
  virtual Result<> remove_flow_rule(u32 number) = 0;

  // For `uhca status`. Waits for no answer.
  virtual void annotate(ObjectId object, std::string_view note) = 0;

  // A word in which kDeviceFailed is set once the device is beyond recovery. Every empty poll reads
  // it.
  virtual const std::atomic<u32>& failure() const {
    static const std::atomic<u32> never{0};
    return never;
  }
  bool failed() const { return (failure() & kDeviceFailed) != 0; }
};

}  // namespace uhca::verbs
