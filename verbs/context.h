// One user of a device: a UAR, and the tables that its queues share.
//
//   auto context = TRY(Context::open(host));
//   auto pd = TRY(Pd::create(*context));
//   auto cq = TRY(Cq::create(*context, {.entries = 256}));
//   auto qp = TRY(Qp::create(*context, {.type = QpType::kUd, .pd = pd.get(), ...}));
//
// Destroy objects in the reverse order. Every method is thread-safe unless it says otherwise.
#pragma once

#include <memory>
#include <mutex>

#include "verbs/capabilities.h"
#include "verbs/datapath/directory.h"
#include "verbs/keys/ring.h"
#include "verbs/object.h"

namespace uhca::verbs {

// A QP context has no way to say "none", so XRC QPs name these where they have nothing.
struct XrcPlaceholders {
  u32 pd = 0;
  u32 cq = 0;
  u32 srq = 0;
  u32 xrcd = 0;
};

class KeyEditor;

class Context {
 public:
  static Result<std::unique_ptr<Context>> open(Host& host);
  ~Context();

  Host& host() const { return host_; }
  hw::Bus& bus() const { return host_.bus(); }
  const Capabilities& capabilities() const { return capabilities_; }
  const ibv_device_attr& limits() const { return capabilities_.device.orig_attr; }
  const hw::Uar& uar() const { return uar_; }
  QueueDirectory& queues() { return queues_; }
  KeyDirectory& keys() { return keys_; }
  RecordPool& records() { return records_; }

  Result<> check_port(u32 port) const;
  u64 read_clock() const;
  u8 next_key_variant() { return key_variant_++; }
  Result<XrcPlaceholders> xrc_placeholders();
  Result<> edit_key(u32 key, u32 pd, u32 access, bool change_atomic);

 private:
  struct PlaceholderObjects;
  explicit Context(Host& host);

  Host& host_;
  Capabilities capabilities_;
  FirmwareObject uar_object_;
  hw::Uar uar_;
  QueueDirectory queues_;
  KeyDirectory keys_;
  RecordPool records_;
  std::atomic<u8> key_variant_{0};
  std::mutex mutex_;  // for the next two, which are made when first needed
  std::unique_ptr<KeyEditor> key_editor_;
  std::unique_ptr<PlaceholderObjects> placeholders_;
};

}  // namespace uhca::verbs
