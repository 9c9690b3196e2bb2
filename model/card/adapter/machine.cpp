#include "model/card/adapter/machine.h"

#include <fcntl.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "model/card/adapter/grant.h"
#include "model/card/adapter/processes.h"
#include "model/shared/clock.h"
#include "model/shared/quiesce.h"

namespace uhca::model {
namespace {

// Stalled queues are looked at soon, and then less often for as long as some remain.
constexpr Duration kFirstTick = 50us;
constexpr Duration kSlowestTick = 2ms;

// Returns the nanoseconds per tick of the clock, in 32.32 fixed point.
u64 measure_clock_scale() {
  struct Sample {
    u64 ticks;
    u64 ns;
  };
  // The narrowest of several readings is the one that nothing interrupted.
  const auto sample = [] {
    Sample best{};
    u64 narrowest = ~u64{0};
    for (int i = 0; i < 16; ++i) {
      const u64 before = clock_ticks();
      const u64 ns = monotonic_ns();
      const u64 width = clock_ticks() - before;
      if (width < narrowest) best = {before + width / 2, ns};
      narrowest = std::min(narrowest, width);
    }
    return best;
  };
  const Sample first = sample();
  const timespec pause{.tv_nsec = 2'000'000};
  nanosleep(&pause, nullptr);
  const Sample last = sample();
  return (static_cast<__uint128_t>(last.ns - first.ns) << 32) / (last.ticks - first.ticks);
}

Result<std::unique_ptr<Arena>> create_arena() {
  rlimit limit{};
  if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur < window_start(kMaxWindows)) {
    return fail(EFBIG, "the fabric's shared memory is a large sparse file: lift `ulimit -f`");
  }
  Fd file(memfd_create("uhca-fabric", MFD_CLOEXEC));
  if (!file || fchmod(file.get(), 0600) != 0 ||
      ftruncate(file.get(), window_start(kMaxWindows)) != 0) {
    return fail_errno("cannot create the fabric's shared memory");
  }
  Fd wake(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  if (!wake) return fail_errno("cannot create an eventfd");
  return Arena::open(std::move(file), std::move(wake));
}

class SharedMachine final : public Machine, Engine, Privileges, PathObserver {
 public:
  SharedMachine(EventLoop& loop, Fabric& network, std::unique_ptr<Arena> arena)
      : loop_(loop),
        network_(network),
        arena_(std::move(arena)),
        fabric_(arena_->fabric()),
        processes_(
            loop, *arena_,
            {.exited = [this] { recover_soon(); }, .closed = [this] { quiesce(kEveryWorker); }}) {
    fabric_.daemon_dead.hold();
    for (DeathFlag& alarm : fabric_.death_alarms) alarm.hold();
  }

  ~SharedMachine() override {
    fabric_.daemon_dead.raise();
    for (DeathFlag& alarm : fabric_.death_alarms) alarm.raise();
    network_.observe(nullptr);
  }

  Result<> start(u32 clock_khz) {
    fabric_.clock_scale = measure_clock_scale() * clock_khz / 1'000'000;
    fabric_.forces_barriers = can_force_barriers();
    fabric_.generation.store(1);
    worker_ = Worker::create(*arena_, TRY(processes_.admit(getpid(), {})), this);
    if (!worker_) return fail(ENOMEM, "cannot start the transport engine");
    // Each write is an edge, so the count need never be read.
    wake_watch_ = TRY(loop_.watch(arena_->wake_fd(), EPOLLIN | EPOLLET, [this](u32) { serve(); }));
    network_.observe(this);
    return {};
  }

  Result<Adapter*> adapter(Function function) override {
    if (const auto found = indices_.find(function); found != indices_.end()) {
      return adapters_[found->second].get();
    }
    const u32 index = adapters_.size();
    if (index == kMaxAdapters) {
      return fail(ENOMEM, "at most {} hosts of a fabric can run programs", kMaxAdapters - 1);
    }
    AdapterState* state = arena_->adapter(index);
    if (state == nullptr)
      return fail(ENOMEM, "the daemon cannot map the state of {} (is `ulimit -v` set?)",
                  network_.name(function.node));
    state->index = index;
    fabric_.last_adapter.store(index);
    adapters_.push_back(
        std::make_unique<Adapter>(static_cast<Engine&>(*this), poller_, *state, function));
    indices_[function] = index;
    return adapters_.back().get();
  }

  Result<hw::BusGrant> admit(Function function, pid_t client, Fd memory) override {
    TRY(adapter(function));
    hw::BusGrant grant{.kind = hw::BusKind::kModel};
    for (const int fd : {arena_->file(), arena_->wake_fd()}) {
      grant.descriptors.emplace_back(fcntl(fd, F_DUPFD_CLOEXEC, 3));
      if (!grant.descriptors.back()) return fail_errno("cannot admit process {}", client);
    }
    const u32 window = TRY(processes_.admit(client, std::move(memory)));
    const GrantParameters parameters{kArenaLayout, indices_[function], window,
                                     processes_.reaches(window)};
    grant.id = parameters.window;
    grant.parameters = copy_of(bytes_of(parameters));
    return grant;
  }

  void evict(u64 grant_id) override { processes_.release(grant_id); }

  void on_explanation(std::function<void(NodeId, std::string_view)> sink) override {
    explanations_ = std::move(sink);
  }

 private:
  // Engine
  EventLoop& loop() override { return loop_; }
  Fabric& network() override { return network_; }
  Worker& worker() override { return *worker_; }
  void quiesce(WorkerSet workers) override {
    // A send with invalidate comes here in the middle of a step, which has to go on.
    const u64 spared = worker_ && worker_->inside() ? worker_->lease() : 0;
    if (model::quiesce(fabric_, workers, spared)) recover_soon();
  }
  RangeAllocator& stage_space(u32 window) override {
    const auto [entry, fresh] = stage_spaces_.try_emplace(window);
    RangeAllocator& space = entry->second;
    if (!fresh) return space;
    for (const WindowPart part : {kFirstStages, kFurtherStages}) {
      for_each_chunk(window, part, [&](u64 start, u64 size) { space.release(start, size); });
    }
    return space;
  }
  RouteTable* routes_of(PortId port) override {
    const auto found = indices_.find(network_.topology().function_of(port));
    return found == indices_.end() ? nullptr : &adapters_[found->second]->routes();
  }
  Result<> execute_umr(const AdapterState& state, const Qp& qp, Wqe wqe) override {
    return adapters_[state.index]->keys().execute_umr(qp, wqe);
  }
  void explain(NodeId host, const std::string& cause) override {
    if (explanations_) explanations_(host, cause);
  }

  // Privileges
  bool has_guest(const AdapterState& state) override {
    return adapters_[state.index]->guest() != nullptr;
  }
  Bytes guest_memory(const AdapterState& state, Iova iova, bool write) override {
    return adapters_[state.index]->guest()->translate(iova, write);
  }
  int memory_fd(u32 window) override { return processes_.memory_fd(window); }
  bool has_lost_its_memory(u32 window) override { return processes_.has_lost_its_memory(window); }
  Step invalidate(AdapterState& state, const Qp& qp, u32 key) override {
    return adapters_[state.index]->keys().invalidate(qp, key);
  }
  void wake() override {
    if (!serving_.pending()) serving_ = loop_.after(Duration::zero(), [this] { serve(); });
  }

  // PathObserver. The first two of these serve Engine too.
  void collect_traffic() override {
    for (const auto& adapter : in_use()) adapter->collect_traffic();
  }
  void groups_changed() override {
    for (const auto& adapter : in_use()) {
      if (!adapter->routes().knows_groups()) continue;
      adapter->collect_traffic();
      adapter->routes().forget_groups();
      invalidate_caches();
    }
  }
  void paths_changed() override {
    collect_traffic();
    for (const auto& adapter : in_use()) adapter->routes().clear();
    invalidate_caches();
  }

  std::span<const std::unique_ptr<Adapter>> in_use() const {
    return std::span(adapters_).subspan(1);
  }

  bool anything_stalled() const {
    bool any = false;
    fabric_.stalled.for_each([&](u32) { any = true; });
    return any;
  }

  void serve() {
    fabric_.alerted.drain([&](u32 index) {
      if (index != 0 && index < adapters_.size()) adapters_[index]->serve_alerts();
    });
    if (!tick_.pending() && anything_stalled()) tick_after(kFirstTick);
  }

  void tick_after(Duration delay) {
    fabric_.daemon_ticking.store(true);
    tick_ = loop_.after(delay, [this, delay] {
      fabric_.stalled.drain([&](u32 index) {
        if (index != 0 && index < adapters_.size()) adapters_[index]->revisit_stalled();
      });
      // Ticking on for a while spares a stream that stalls now and then its system calls.
      if (delay == kSlowestTick) fabric_.daemon_ticking.store(false);
      if (delay < kSlowestTick || anything_stalled()) tick_after(std::min(2 * delay, kSlowestTick));
    });
  }

  void recover_soon() {
    recovery_ = loop_.after(Duration::zero(), [this] {
      fabric_.alerted.repair();
      fabric_.stalled.repair();
      for (u32 index = 1; index < adapters_.size(); ++index) adapters_[index]->recover();
      serve();
    });
  }

  EventLoop& loop_;
  Fabric& network_;
  std::unique_ptr<Arena> arena_;
  FabricState& fabric_;
  Processes processes_;
  std::unique_ptr<Worker> worker_;
  std::function<void(NodeId, std::string_view)> explanations_;
  std::map<u32, RangeAllocator> stage_spaces_;  // Each window has one.
  std::map<Function, u32> indices_;
  DoorbellPoller poller_{loop_};
  std::vector<std::unique_ptr<Adapter>> adapters_{1};  // No adapter has index 0.
  EventLoop::Handle wake_watch_;
  EventLoop::Handle serving_;
  EventLoop::Handle tick_;
  EventLoop::Handle recovery_;
};

}  // namespace

Result<std::unique_ptr<Machine>> Machine::create(EventLoop& loop, Fabric& network, u32 clock_khz) {
  auto machine = std::make_unique<SharedMachine>(loop, network, TRY(create_arena()));
  TRY(machine->start(clock_khz));
  return machine;
}

}  // namespace uhca::model
