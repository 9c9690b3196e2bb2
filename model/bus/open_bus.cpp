#include "model/bus/open_bus.h"

#include <set>

#include "base/byte_order.h"
#include "model/bus/attachment.h"
#include "model/bus/grant.h"
#include "model/engine/doorbell.h"
#include "model/state/clock.h"

namespace uhca::model {
namespace {

// The engine runs in the thread that stores to this page.
class EngineUar final : public hw::UarTrap {
 public:
  EngineUar(Attachment& attachment, AdapterState& adapter, u32 index)
      : attachment_(attachment), adapter_(adapter), index_(index) {}

  void write64(u32 offset, u64 stored) noexcept override {
    if (offset != hw::kUarSendDoorbell || !attachment_.knows_worker()) [[unlikely]]
      return ring(offset, stored);
    Worker& worker = attachment_.worker();
    Lane* lane = find_lane(worker, adapter_index_, doorbell_qp(stored));
    if (lane == nullptr || lane->uar != index_ || worker.inside()) [[unlikely]]
      return ring(offset, stored);
    ring_lane(worker, *lane);
  }

  // Only event queues have 32-bit doorbells, and they are the firmware's.
  void write32(u32 /*offset*/, u32 /*stored*/) noexcept override {}

  void idle() noexcept override {
    if (adapter_.stalled_uars[index_].load(std::memory_order_relaxed)) [[unlikely]]
      return resume();
    relax_cpu();  // the caller is spinning on a line that another core will write
  }

 private:
  [[gnu::noinline]] void ring(u32 offset, u64 stored) noexcept {
    ring_doorbell(attachment_.worker(), adapter_, index_, offset, stored);
  }

  [[gnu::noinline]] void resume() noexcept {
    resume_stalled(attachment_.worker(), adapter_, index_);
  }

  Attachment& attachment_;
  AdapterState& adapter_;
  u32 adapter_index_ = adapter_.index;
  u32 index_;
};

class ProcessBus final : public hw::Bus {
 public:
  ProcessBus(Attachment& attachment, AdapterState& adapter)
      : attachment_(attachment), adapter_(adapter) {}

  ~ProcessBus() override {
    attachment_.with_memory([&](AddressSpace& memory) {
      for (const Iova iova : held_) memory.release(iova);
    });
  }

  Result<hw::DmaRange> allocate(size_t size) override {
    Result<hw::DmaRange> range;
    if (!attachment_.with_memory([&](AddressSpace& memory) {
          range = memory.allocate(size);
          if (range) held_.insert(range->iova);
        })) {
      return forked();
    }
    return range;
  }

  void free(const hw::DmaRange& range) override { unmap(range.iova); }

  Result<Iova> map(const hw::DmaRequest& request) override {
    Result<Iova> iova;
    if (!attachment_.with_memory([&](AddressSpace& memory) {
          iova = memory.map(request);
          if (iova) held_.insert(*iova);
        })) {
      return forked();
    }
    return iova;
  }

  void unmap(Iova iova) override {
    attachment_.with_memory([&](AddressSpace& memory) {
      if (held_.erase(iova) != 0) memory.release(iova);
    });
  }

  std::string describe(Iova iova) override {
    std::string text;
    attachment_.with_memory([&](AddressSpace& memory) { text = memory.describe(iova); });
    return text;
  }

  Result<hw::Uar> map_uar(u32 index) override {
    if (index >= kMaxUars) return fail(EINVAL, "there is no UAR {}", index);
    hw::Uar uar{.index = index};
    if (!attachment_.with_memory([&](AddressSpace&) {
          uar.trap = &uars_.try_emplace(index, attachment_, adapter_, index).first->second;
        })) {
      return forked();
    }
    return uar;
  }

  u32 read32(u64 offset) override {
    if (const u8* word = device_memory(offset)) return load_be<u32>(word);
    const u64 clock = device_clock(attachment_.arena().fabric());
    if (offset == kClockOffset) return clock >> 32;
    return offset == kClockOffset + 4 ? static_cast<u32>(clock) : ~0U;
  }

  void write32(u64 offset, u32 value) override {
    if (u8* word = device_memory(offset)) store_be<u32>(word, value);
  }

 private:
  static Failure forked() {
    return fail(EPERM, "the device was opened before fork: open it again in the child");
  }

  u8* device_memory(u64 offset) const {
    offset -= kDeviceMemoryOffset;
    return offset <= kDeviceMemoryBytes - 4 ? &adapter_.device_memory[offset] : nullptr;
  }

  Attachment& attachment_;
  AdapterState& adapter_;
  std::set<Iova> held_;
  std::map<u32, EngineUar> uars_;
};

}  // namespace

Result<std::unique_ptr<hw::Bus>> open_bus(hw::BusGrant grant) {
  GrantParameters parameters;
  if (grant.parameters.size() == sizeof parameters) {
    std::ranges::copy(grant.parameters, writable_bytes_of(parameters).begin());
  }
  if (parameters.state_bytes != sizeof(AdapterState) || grant.descriptors.size() != 2 ||
      parameters.adapter >= kMaxAdapters || parameters.window >= kMaxWindows) {
    return fail(EPROTO, "the daemon and the provider are of different builds: restart the fabric");
  }
  Attachment* attachment = TRY(Attachment::join(
      std::move(grant.descriptors[0]), std::move(grant.descriptors[1]), parameters.window));
  AdapterState* adapter = attachment->arena().adapter(parameters.adapter);
  if (adapter == nullptr) return fail_errno("cannot map the adapter's state");
  return std::make_unique<ProcessBus>(*attachment, *adapter);
}

}  // namespace uhca::model
