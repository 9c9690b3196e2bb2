#include "model/card/program_bus.h"

#include <sys/rseq.h>

#include <mutex>

#include "base/byte_order.h"
#include "model/card/adapter/grant.h"
#include "model/memory/program/attachment.h"
#include "model/shared/clock.h"
#include "model/strict/inspector.h"
#include "model/transport/doorbell.h"
#include "model/transport/rings/event.h"
#include "model/transport/rings/stage.h"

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
    Connection* connection = find_connection(worker, adapter_index_, doorbell_qp(stored));
    if (connection == nullptr || connection->uar != index_ || worker.inside()) [[unlikely]]
      return ring(offset, stored);
    ring_connection(worker, *connection);
  }

  // Only event queues have 32-bit doorbells, and they are the firmware's.
  void write32(u32 /*offset*/, u32 /*stored*/) noexcept override {}

  void idle() noexcept override {
    if (adapter_.stalled_uars[index_].load(std::memory_order_relaxed) ||
        cursor_.load(std::memory_order_relaxed) != 0) [[unlikely]]
      return resume();
    relax_cpu();  // The caller spins on a cache line that another core will write.
  }

  void finish_withheld(u32 cq, u32 wanted) noexcept override {
    model::finish_withheld(attachment_.worker(), adapter_, cq, wanted);
  }

  void omit_timestamps(CqNumber cq) noexcept override { adapter_.cq(cq).unstamped.store(true); }

  hw::EventState look_for_event(CqNumber number, u32 from_eq,
                                hw::EventSleep* sleep) noexcept override {
    // Valgrind, which has no restartable sequences either, would complain of futex_waitv.
    if (__rseq_size == 0) return hw::EventState::kByEqOnly;
    auto& alarms = attachment_.arena().fabric().death_alarms;
    return model::look_for_event(alarms[attachment_.window() % alarms.size()], adapter_.cq(number),
                                 index_, from_eq, sleep);
  }
  bool take_event(CqNumber cq) noexcept override { return model::take_event(adapter_.cq(cq)); }
  void stop_awaiting(CqNumber cq) noexcept override {
    model::stop_awaiting(attachment_.worker_under_lock(), adapter_, adapter_.cq(cq));
  }

  u8* watched_page() noexcept override { return adapter_.uar_pages[index_].data(); }
  void watch(QpNumber qp) noexcept override {
    alert(attachment_.worker(), adapter_, adapter_.qps_to_watch, raw(qp) % adapter_.qps.size());
  }
  void watch(CqNumber cq) noexcept override {
    adapter_.cq(cq).unstamped.store(false);
    adapter_.cq(cq).daemon_raises.store(true);
    alert(attachment_.worker(), adapter_, adapter_.cqs_to_watch, raw(cq) % adapter_.cqs.size());
  }

 private:
  [[gnu::noinline]] void ring(u32 offset, u64 stored) noexcept {
    ring_doorbell(attachment_.worker(), adapter_, index_, offset, stored);
  }

  [[gnu::noinline]] void resume() noexcept {
    const u32 cursor = cursor_.load(std::memory_order_relaxed);
    cursor_.store(resume_stalled(attachment_.worker(), adapter_, index_, cursor),
                  std::memory_order_relaxed);
  }

  Attachment& attachment_;
  AdapterState& adapter_;
  u32 adapter_index_ = adapter_.index;
  u32 index_;
  std::atomic<u32> cursor_ = 0;  // resume_stalled() goes on from here.
};

// The address space calls this before the program changes its mappings or forks.
void land_all_staged(Worker& lander, AdapterState& adapter, u32 window, Range lost) {
  adapter.staging.for_each([&](u32 number) {
    Cq& cq = adapter.cqs[number];
    if (owner_of(cq) != window) return;
    lander.move_to_this_thread();
    insist_on_landing(lander, adapter, cq, {.lost_start = lost.start, .lost_end = lost.end});
  });
}

class ProcessBus final : public hw::Bus {
 public:
  ProcessBus(Attachment& attachment, AdapterState& adapter)
      : attachment_(attachment), adapter_(adapter) {}

  ~ProcessBus() override {
    attachment_.with_memory([&](AddressSpace& memory) {
      for (const Iova iova : held_) memory.release(iova);
    });
    const ProcessLock lock;
    held_.clear();
  }

  Result<hw::DmaRange> allocate(size_t size) override {
    const auto range = acquire([&](AddressSpace& memory) { return memory.allocate(size); },
                               [](const hw::DmaRange& made) { return made.iova; });
    if (range) return *range;
    return fail(range.error().code, "cannot allocate {} bytes: {}", size, range.error().cause);
  }

  void free(const hw::DmaRange& range) override { unmap(range.iova); }

  Result<Iova> map(const hw::DmaRequest& request) override {
    const auto iova =
        acquire([&](AddressSpace& memory) { return memory.map(request); }, std::identity());
    if (iova) return *iova;
    return fail(iova.error().code, "cannot use the {} bytes of memory at {}: {}", request.length,
                request.address, iova.error().cause);
  }

  void unmap(Iova iova) override {
    attachment_.with_memory([&](AddressSpace& memory) {
      if (held_.erase(iova) != 0) memory.release(iova);
    });
  }

  bool can_follow() const override { return true; }

  Result<Iova> follow(Bytes addresses) override {
    Refusable<Iova> iova = std::unexpected(kForked);
    attachment_.with_memory([&](AddressSpace& memory) { iova = memory.follow(addresses); });
    if (iova) return *iova;
    return fail(iova.error().code, "cannot page the {} bytes at {} on demand: {}", addresses.size(),
                static_cast<void*>(addresses.data()), iova.error().cause);
  }

  void unfollow(Bytes addresses) override {
    attachment_.with_memory([&](AddressSpace& memory) { memory.unfollow(addresses); });
  }

  std::string describe(Iova iova) override {
    AddressSpace::Backings found;
    attachment_.with_memory([&](AddressSpace& memory) { found = memory.describe(iova); });
    if (found.pages == 0) return "not mapped";
    if (found.shared_pages == found.pages) return "shared";
    if (found.shared_pages == 0) return fmt::format("copied: {}", found.why_copied);
    return fmt::format("shared, but {} of {} pages are copied: {}",
                       found.pages - found.shared_pages, found.pages, found.why_copied);
  }

  Result<hw::Uar> map_uar(u32 index) override {
    if (index >= kMaxUars) return fail(EINVAL, "there is no UAR {}", index);
    if (!attachment_.with_memory([](AddressSpace&) {}))
      return fail(kForked.code, "{}", kForked.cause);
    const std::lock_guard lock(uars_mutex_);
    return hw::Uar{.index = index,
                   .trap = &uars_.try_emplace(index, attachment_, adapter_, index).first->second};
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

  Result<u8*> map_device_memory(u64 offset, u64 size) override {
    offset -= kDeviceMemoryOffset;
    if (offset >= kDeviceMemoryBytes || size > kDeviceMemoryBytes - offset)
      return fail(EINVAL, "the range is not device memory");
    return &adapter_.device_memory[offset];
  }

  std::unique_ptr<hw::Inspector> inspect(hw::InspectedDriver& driver, u64 seed) {
    return make_inspector(attachment_, adapter_, driver, seed);
  }

 private:
  static constexpr BusRefusal kForked{
      EPERM, "the device was opened before fork: open it again in the child"};

  // Has `make` add to the address space, and remembers the result until the bus closes.
  template <class Make, class IovaOf>
  std::invoke_result_t<Make, AddressSpace&> acquire(Make make, IovaOf iova_of) {
    std::invoke_result_t<Make, AddressSpace&> made = std::unexpected(kForked);
    attachment_.with_memory([&](AddressSpace& memory) {
      made = make(memory);
      if (made) held_.insert(iova_of(*made));
    });
    return made;
  }

  u8* device_memory(u64 offset) const {
    offset -= kDeviceMemoryOffset;
    return offset <= kDeviceMemoryBytes - 4 ? &adapter_.device_memory[offset] : nullptr;
  }

  Attachment& attachment_;
  AdapterState& adapter_;
  OwnSet<Iova> held_;
  std::mutex uars_mutex_;
  std::map<u32, EngineUar> uars_;
};

}  // namespace

Result<std::unique_ptr<hw::Bus>> open_bus(hw::BusGrant grant) {
  const auto parameters = from_bytes<GrantParameters>(grant.parameters);
  if (grant.parameters.size() != sizeof parameters || parameters.layout != kArenaLayout ||
      grant.descriptors.size() != 2 || parameters.adapter >= kMaxAdapters ||
      parameters.window >= kMaxWindows) {
    return fail(EPROTO, "the daemon and the provider are of different builds: restart the fabric");
  }
  Attachment* attachment = TRY(Attachment::join(
      std::move(grant.descriptors[0]), std::move(grant.descriptors[1]), parameters.window));
  AdapterState* adapter = attachment->arena().adapter(parameters.adapter);
  if (adapter == nullptr)
    return fail(ENOMEM, "cannot map the adapter's state (is `ulimit -v` set?)");
  attachment->with_memory([&](AddressSpace& memory) {
    memory.add_adapter(*adapter, parameters.reachable != 0, land_all_staged);
  });
  return std::make_unique<ProcessBus>(*attachment, *adapter);
}

Result<std::unique_ptr<hw::Inspector>> open_inspector(hw::Bus& bus, hw::InspectedDriver& driver,
                                                      u64 seed) {
  if (auto* ours = dynamic_cast<ProcessBus*>(&bus)) return ours->inspect(driver, seed);
  return fail(EOPNOTSUPP, "--strict needs a software card: unset UHCA_STRICT");
}

}  // namespace uhca::model
