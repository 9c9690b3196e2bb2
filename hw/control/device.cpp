#include "hw/control/device.h"

#include "hw/control/bring_up.h"
#include "hw/control/reset.h"
#include "hw/layout/caps.h"
#include "hw/layout/q_counter.h"
#include "hw/register.h"
#include "hw/trace/decode.h"

namespace uhca::hw {
namespace {

constexpr u32 kControlVector = 0;
constexpr u32 kCompletionVector = 1;

template <class... Types>
constexpr u64 event_mask(Types... types) {
  return ((u64{1} << raw(types)) | ...);
}

constexpr u64 kAsyncEvents = event_mask(
    EventType::kPathMigrated, EventType::kCommunicationEstablished, EventType::kSendQueueDrained,
    EventType::kCqError, EventType::kQpCatastrophic, EventType::kPathMigrationFailed,
    EventType::kPortChange, EventType::kInvalidRequest, EventType::kAccessViolation,
    EventType::kSrqCatastrophic, EventType::kLastWqeReached, EventType::kSrqLimit);

// What these commands are for has already happened to a device that has been reset.
bool only_releases(Opcode opcode) {
  switch (opcode) {
    case Opcode::k2errQp:
    case Opcode::k2rstQp:
    case Opcode::kDeallocMemic:
    case Opcode::kDeallocPd:
    case Opcode::kDeallocTransportDomain:
    case Opcode::kDeallocUar:
    case Opcode::kDeallocXrcd:
    case Opcode::kDestroyCq:
    case Opcode::kDestroyMkey:
    case Opcode::kDestroyQp:
    case Opcode::kDestroyRmp:
    case Opcode::kDestroyRq:
    case Opcode::kDestroySq:
    case Opcode::kDestroyTir:
    case Opcode::kDestroyTis:
    case Opcode::kDestroyXrcSrq:
    case Opcode::kDetachFromMcg:
      return true;
    default:
      return false;
  }
}

}  // namespace

Device::~Device() {
  // One way or the other, the device lets go of its memory before the members free it.
  if (health_ && (!started_ || !stop())) (void)reset_device(bus_, options_.reset_timeout);
}

Result<> Device::start() {
  TRY(reset_device(bus_, options_.restart_timeout));
  TRY(commands_.start());
  info_ = TRY(bring_up(bus_, commands_, pages_, options_));
  TRY(create_event_queues());
  TRY(allocate_counter_sets());
  if (info_.is_ethernet()) TRY(ethernet_.start());
  schedule_health_check();
  started_ = true;
  return {};
}

Result<> Device::execute(ConstBytes in, Bytes out) {
  if (health_) {
    Result<> result = commands_.execute(in, out);
    if (result || survives(result.error())) return result;
  }
  std::ranges::fill(out, 0);
  if (only_releases(opcode_of(in))) return {};
  return fail(EIO, "{}: {}", command_name(opcode_of(in)), health_.error().message);
}

Result<bool> Device::has_smi(u8 port) { return port_has_smi(*this, info_, port); }

void Device::drain_events() {
  for (EventQueue* queue : {&completion_events_, &async_events_}) {
    while (const std::optional<EqEntry> entry = queue->pop()) deliver(*entry);
  }
}

Result<double> Device::temperature() {
  std::array<u8, MtmpReg::kBytes> sensor{};
  TRY(access_register(*this, RegisterAccess::kRead, RegisterId::kMtmp, sensor));
  return static_cast<std::int16_t>(MtmpReg::Temperature::get(sensor)) / 8.0;
}

Result<> Device::create_event_queues() {
  uar_ = TRY(bus_.map_uar(AllocUarOut::Uar::get(TRY(Command<AllocUarIn>().run(commands_)))));
  // A CQ has at most one event outstanding for each time that it is armed.
  const u32 log_size = std::min(12U, CmdHcaCap::LogMaxEqSz::get(info_.general_caps));
  control_interrupt_ = TRY(watch(kControlVector, [this] { control_interrupt(); }));
  completion_interrupt_ = TRY(watch(kCompletionVector, [this] { completion_interrupt(); }));
  TRY(async_events_.create(bus_, commands_, uar_, {log_size, kControlVector, kAsyncEvents}));
  TRY(page_events_.create(
      bus_, commands_, uar_,
      {std::min(8U, log_size), kControlVector, event_mask(EventType::kPageRequest)}));
  commands_.while_waiting([this] { serve_page_requests(); });
  TRY(completion_events_.create(bus_, commands_, uar_, {log_size, kCompletionVector}));
  info_.completion_eq = completion_events_.number();
  return {};
}

Result<> Device::allocate_counter_sets() {
  if (!info_.has_q_counters()) return {};
  for (u8 port = 1; port <= info_.port_count && port < info_.counter_sets.size(); ++port) {
    info_.counter_sets[port] =
        AllocQCounterOut::CounterSetId::get(TRY(Command<AllocQCounterIn>().run(commands_)));
  }
  return {};
}

Result<> Device::stop() {
  if (info_.is_ethernet()) TRY(ethernet_.stop());
  for (const u8 set : info_.counter_sets) {
    if (set == 0) continue;
    TRY(Command<DeallocQCounterIn>().set<DeallocQCounterIn::CounterSetId>(set).run(commands_));
  }
  TRY(completion_events_.destroy(commands_));
  TRY(page_events_.destroy(commands_));
  TRY(async_events_.destroy(commands_));
  TRY(Command<DeallocUarIn>().about(uar_.index).run(commands_));
  return tear_down(commands_, pages_, options_);
}

Result<ObserverToken> Device::watch(u32 vector, const std::function<void()>& handler) {
  return bus_.connect(vector, loop_, [this, handler] {
    if (health_) handler();
  });
}

void Device::control_interrupt() {
  serve_page_requests();
  drain_events();
  page_events_.arm();
  async_events_.arm();
}

void Device::completion_interrupt() {
  drain_events();
  completion_events_.arm();
}

void Device::serve_page_requests() {
  while (const std::optional<EqEntry> entry = page_events_.pop()) {
    // Firmware has been told of a failure, and fails the command that needed the pages.
    (void)pages_.answer(
        static_cast<std::int32_t>(PagesReqEvent::NumPages::get(Eqe::EventData::of(*entry))));
  }
}

void Device::deliver(const EqEntry& entry) {
  if (listener_ == nullptr) return;
  const ConstBytes data = Eqe::EventData::of(entry);
  switch (const auto type = static_cast<EventType>(Eqe::EventType::get(entry))) {
    case EventType::kCompletion:
      return listener_->completion_event(CqNumber{CompEvent::CqNumber::get(data)});
    case EventType::kPortChange:
      return listener_->port_event(PortStateChangeEvent::PortNum::get(data),
                                   static_cast<PortChange>(Eqe::EventSubType::get(entry)));
    case EventType::kCqError:
      return listener_->queue_event(type, CqError::Cqn::get(data));
    case EventType::kQpCatastrophic:
    case EventType::kInvalidRequest:
    case EventType::kAccessViolation:
      if (const auto queue = static_cast<QueueType>(QpEvents::Type::get(data));
          queue == QueueType::kRq || queue == QueueType::kSq) {
        return listener_->raw_queue_event(type, queue, QpEvents::QpnRqnSqn::get(data));
      }
      [[fallthrough]];
    default:
      return listener_->queue_event(type, QpEvents::QpnRqnSqn::get(data));
  }
}

void Device::schedule_health_check() {
  health_timer_ = loop_.after(options_.health_interval, [this] {
    if (const Result<> health = check_health(bus_); !health) return give_up(health.error());
    if (const auto trouble = health_watch_.look(bus_); trouble && listener_ != nullptr) {
      listener_->warning(*trouble);
    }
    schedule_health_check();
  });
}

// Whether a command's failure was its own, rather than the whole device's.
bool Device::survives(const Error& failure) {
  if (failure.code != EIO && failure.code != ENODEV && failure.code != ETIMEDOUT) return true;
  Result<> health = check_health(bus_);
  // Linux would go on, but each of its commands holds up one thread, and ours hold up all clients.
  if (health && failure.code == ETIMEDOUT && !health_watch_.has_beaten(bus_)) {
    health = fail(EIO, "{}, and its heartbeat has stopped", failure.message);
  }
  if (!health) give_up(health.error());
  return health.has_value();
}

void Device::give_up(const Error& cause) {
  health_ = Failure(cause);
  if (const Result<> reset = reset_device(bus_, options_.reset_timeout); !reset) {
    health_ = fail(cause.code, "{}; {}", cause.message, reset.error().message);
  }
  health_timer_ = loop_.after({}, [this] {
    if (listener_ != nullptr) listener_->fatal_error(health_.error().message);
  });
}

Result<std::unique_ptr<Device>> Device::open(OwnerBus& bus, EventLoop& loop,
                                             DeviceOptions options) {
  std::unique_ptr<Device> device(new Device(bus, loop, std::move(options)));
  if (const Result<> started = device->start(); !started) {
    return fail(started.error().code, "{}: {}", bus.identity().address, started.error().message);
  }
  return device;
}

}  // namespace uhca::hw
