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
#include "verbs/object.h"
#include "verbs/paging.h"
#include "verbs/ring.h"

namespace uhca::verbs {

class KeyEditor;
struct XrcPlaceholders;

// Objects that keys/ and queues/ make for their own use when they first need them, under the mutex.
// The context only destroys them, which a shared_ptr can do without knowing their types.
struct InternalObjects {
  std::mutex mutex;
  std::shared_ptr<KeyEditor> key_editor;
  std::shared_ptr<XrcPlaceholders> xrc_placeholders;
  FirmwareObject transport_domain;
};

class Context {
 public:
  static Result<std::unique_ptr<Context>> open(Host& host);

  Host& host() const { return host_; }
  hw::Bus& bus() const { return host_.bus(); }
  const Capabilities& capabilities() const { return capabilities_; }
  const ibv_device_attr& limits() const { return capabilities_.device.orig_attr; }
  const hw::Uar& uar() const { return uar_; }
  QueueDirectory& queues() { return queues_; }
  KeyDirectory& keys() { return keys_; }
  PagedRegions& paged_regions() { return paged_regions_; }
  RecordPool& records() { return records_; }
  InternalObjects& internal_objects() { return internal_; }

  Result<> check_port(u32 port) const;
  u64 read_clock() const;
  u8 next_key_variant() { return key_variant_++; }

 private:
  explicit Context(Host& host)
      : host_(host), capabilities_(host.info()), keys_(&host.bus()), records_(host.bus()) {}

  Host& host_;
  Capabilities capabilities_;
  FirmwareObject uar_object_;
  hw::Uar uar_;
  QueueDirectory queues_;
  KeyDirectory keys_;
  RecordPool records_;
  std::atomic<u8> key_variant_{0};
  PagedRegions paged_regions_;
  InternalObjects internal_;
};

}  // namespace uhca::verbs
