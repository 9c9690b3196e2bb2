// The objects that a device holds for its clients, and the clearing up after those that have gone.
#pragma once

#include <functional>
#include <list>
#include <map>
#include <optional>
#include <set>
#include <string>

#include "base/event_loop.h"
#include "base/fd.h"
#include "device/steering.h"
#include "hw/control/device.h"

namespace uhca::device {

// In an order in which they can be destroyed: each may depend on those after it.
enum class ObjectType : u8 {
  kFlowRule,
  kTir,
  kSq,
  kRq,
  kTis,
  kTransportDomain,
  kDct,
  kQp,
  kKey,
  kSrq,
  kXrcSrq,
  kCq,
  kDeviceMemory,
  kXrcd,
  kPd,
  kUar
};

const char* name_of(ObjectType type);

struct ObjectKey {
  ObjectType type{};
  u64 number = 0;  // for a key its index, and for device memory its address

  auto operator<=>(const ObjectKey&) const = default;
};

// Hears an object's events. It lives with the client, and may outlive the object.
struct Listener {
  std::function<void()> on_completion;
  std::function<void(hw::EventType)> on_event;
};

struct Object {
  u32 holders = 1;                      // only XRC domains and their target QPs can have more
  u32 bytes = 0;                        // of device memory
  bool left_reset = false;              // A QP may be in another state than RESET.
  std::optional<u32> xrcd;              // of an XRC target QP
  std::optional<u32> other_half;        // of a raw packet QP: the SQ's RQ, or the RQ's SQ
  std::set<std::array<u8, 16>> groups;  // that a QP is attached to
  std::string note;                     // the client's, for `uhca status`
  std::vector<std::weak_ptr<Listener>> listeners;
};

// How many times one client holds each object.
using Holdings = std::map<ObjectKey, u32>;

class Registry {
 public:
  Registry(EventLoop& loop, hw::Device& device) : loop_(loop), device_(device) {}
  Registry(const Registry&) = delete;
  ~Registry();

  hw::Device& device() { return device_; }
  Steering& steering() { return steering_; }
  const std::map<ObjectKey, Object>& objects() const { return objects_; }
  Object* find(ObjectKey key);
  Object& add(ObjectKey key) { return objects_[key] = {}; }

  // Gives up one hold. The last destroys the object, or fails and keeps the hold.
  Result<> release(ObjectKey key);

  // Releases a departed client's objects, some on each turn of the loop, and then calls `done`.
  // One that another client's shared QP still depends on waits for that QP.
  void abandon(Holdings holdings, std::function<void()> done);

  // XRC domains that belong to a file.
  std::optional<u32> xrcd_of(int file) const;
  void bind_xrcd(u32 xrcd, Fd file) { xrcd_files_[xrcd] = std::move(file); }

 private:
  struct Remains {
    Holdings untried;
    Holdings busy;
    std::function<void()> done;
  };

  Result<> destroy(ObjectKey key, Object& object);
  void forget_half(ObjectType other_type, const Object& half);
  bool sweep();
  void schedule_sweep();

  EventLoop& loop_;
  hw::Device& device_;
  Steering steering_{device_};
  std::map<ObjectKey, Object> objects_;
  std::map<u32, Fd> xrcd_files_;  // held open, so that the inode's number is not used again
  std::list<Remains> remains_;
  bool destroyed_any_ = false;  // since the busy objects were last tried
  EventLoop::Handle sweeping_;
};

}  // namespace uhca::device
