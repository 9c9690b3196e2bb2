#include "model/card/card.h"

#include <algorithm>

#include "base/byte_order.h"
#include "model/card/firmware/paging.h"
#include "model/card/owner_bus.h"

namespace uhca::model {
namespace {

using hw::InitialSeg;

constexpr Duration kChipResetTime = 20ms;
constexpr u8 kHotSyndrome = 0x10;
constexpr u64 kSendDoorbellSpacing = 0x100;

// Serves a BAR read at `offset`, if it lies within `region`, which starts at `base` in the BAR.
void read_region(ConstBytes region, u64 base, u64 offset, Bytes to) {
  if (offset < base || offset - base + to.size() > region.size()) return;
  std::copy_n(region.begin() + (offset - base), to.size(), to.begin());
}

}  // namespace

Card::Card(EventLoop& loop, Machine& machine, Fabric& network, Adapter& adapter,
           const Quirks& quirks)
    : loop_(loop), machine_(machine), network_(network), adapter_(adapter), quirks_(quirks) {
  adapter_.set_listener(this);
  adapter_.defer_doorbells(quirks_.deferred_doorbells);
  adapter_.act_as_virtual_function(quirks_.virtual_function);
  adapter_.require_grh(quirks_.requires_grh);
  network_.change_baseboard(
      adapter_.node(), [this](Baseboard& board) { board.firmware = quirks_.generation.firmware; });
  boot();
}

Card::~Card() {
  firmware_->destroy_objects();
  adapter_.set_listener(nullptr);
}

Result<std::unique_ptr<hw::OwnerBus>> Card::open_bus() {
  return open_owner_bus(*this, machine_,
                        {.address = network_.name(adapter_.node()),
                         .vendor = hw::kMellanoxPciVendor,
                         .device = quirks_.pci_device(),
                         .has_reset = quirks_.function_reset,
                         .relaxed_ordering = true});
}

void Card::read_bar(u64 offset, Bytes to) {
  std::ranges::fill(to, unplugged_ ? 0xff : 0);
  if (unplugged_) return;
  read_region(init_segment(), 0, offset, to);
  if (quirks_.states_timeouts()) {
    // A count of milliseconds needs no multiplier.
    const u32 command_ms = quirks_.stated_timeout_ms != 0 ? quirks_.stated_timeout_ms : 60'000;
    read_region(bytes_of(be32{command_ms}), hw::kCommandTimeoutOffset, offset, to);
    read_region(bytes_of(be32{2'000}), hw::kQueueTimeoutOffset, offset, to);
  }
  read_region(bytes_of(be64{adapter_.clock()}), hw::kInternalTimerOffset, offset, to);
  read_region(bytes_of(be32{health_counter()}), hw::kHealthCounterOffset, offset, to);
  read_region(adapter_.device_memory(), kDeviceMemoryOffset, offset, to);
}

void Card::write_bar(u64 offset, ConstBytes from) {
  if (unplugged_ || (halted() && offset >= kPageSize)) return;
  if (offset >= kDeviceMemoryOffset) {
    const u64 place = offset - kDeviceMemoryOffset;
    if (place + from.size() > kDeviceMemoryBytes) return;
    std::ranges::copy(from, adapter_.device_memory().begin() + place);
  } else if (offset >= kFirstUar * kPageSize) {
    write_uar(offset / kPageSize, offset % kPageSize, from);
  } else if (from.size() == sizeof(u32)) {
    write_init_segment(offset, load_be<u32>(from.data()));
  }
}

void Card::reset() {
  // Under a virtual function, the host's own driver is taken to have restarted firmware.
  const u8 crash_syndrome = quirks_.virtual_function ? 0 : firmware_->crash_syndrome;
  boot();
  firmware_->crash_syndrome = crash_syndrome;
}

void Card::allow_dma(bool allow) {
  dma_allowed_ = allow;
  if (!allow) firmware_->destroy_objects();
}

void Card::unplug() {
  unplugged_ = true;
  reset();
}

std::map<std::string, u64> Card::count_objects() const {
  const Objects& held = firmware_->objects;
  std::map<std::string, u64> counts{{"uars", held.uars.size()},
                                    {"pds", held.pds.size()},
                                    {"xrcds", held.xrcds.size()},
                                    {"device_memory", held.device_memory.size()},
                                    {"keys", held.keys.size()},
                                    {"cqs", held.cqs.size()},
                                    {"srqs", held.srqs.size()},
                                    {"qps", held.qps.size() + held.dcts.size()},
                                    {"multicast_groups", held.groups.size()}};
  if (quirks_.ethernet) {
    counts.insert({{"transport_domains", held.transport_domains.size()},
                   {"tises", held.tises.size()},
                   {"sqs", held.sqs.size()},
                   {"rqs", held.rqs.size()},
                   {"rqts", held.rqts.size()},
                   {"tirs", held.tirs.size()},
                   {"flow_tables", held.flow_tables.size()}});
  }
  return counts;
}

void Card::boot() {
  if (firmware_) firmware_->destroy_objects();
  commands_.reset();
  firmware_.emplace(adapter_, network_, events_, quirks_);
  commands_.emplace(loop_, *firmware_, observers_);
  queue_address_ = 0;
  mode_ = hw::InterfaceMode::kDisabled;
}

u32 Card::health_counter() const {
  if (halted() || !quirks_.heartbeat) return 0;
  return Clock::now().time_since_epoch() / 100us & 0xffffff;
}

Context<InitialSeg> Card::init_segment() const {
  Context<InitialSeg> segment{};
  const auto [major, minor, patch] = quirks_.generation.firmware;
  InitialSeg::FwRevMajor::set(segment, major);
  InitialSeg::FwRevMinor::set(segment, minor);
  InitialSeg::FwRevSubminor::set(segment, patch);
  InitialSeg::CmdInterfaceRev::set(segment, hw::kCommandInterfaceRevision);
  InitialSeg::CmdqPhyAddr6332::set(segment, queue_address_ >> 32);
  InitialSeg::CmdqPhyAddr3112::set(segment, queue_address_ >> 12);
  InitialSeg::LogCmdqSize::set(segment, CommandInterface::kLogEntries);
  InitialSeg::LogCmdqStride::set(segment, CommandInterface::kLogStride);
  hw::InterfaceModeField::set(segment, resetting() ? hw::InterfaceMode::kResetting : mode_);
  InitialSeg::Initializing::set(segment, resetting());
  hw::FirmwareResetSupported::set(segment, true);
  const Bytes health = InitialSeg::HealthBuffer::of(segment);
  const u8 crash = firmware_->crash_syndrome;
  hw::HealthBuffer::FwVersion::set(health, major << 24 | minor << 16 | patch);
  const bool hot = quirks_.hot || network_.subnet()[adapter_.node()].baseboard().is_hot(0);
  hw::HealthBuffer::Synd::set(health, crash == 0 && hot ? kHotSyndrome : crash);
  hw::HealthBuffer::Rfr::set(health, crash != 0);
  return segment;
}

void Card::write_init_segment(u64 offset, u32 value) {
  if (resetting()) return;
  if (offset == hw::kRegisterOf<InitialSeg::CmdqPhyAddr6332>) {
    queue_address_ = u64{value} << 32;
  } else if (offset == hw::kRegisterOf<InitialSeg::CmdqPhyAddr3112>) {
    write_mode(static_cast<hw::InterfaceMode>(value >> 8 & hw::InterfaceModeField::kMax),
               align_down(value, kPageSize));
  } else if (offset == hw::kRegisterOf<InitialSeg::CommandDoorbellVector> && !halted()) {
    commands_->doorbell(value);
  }
}

void Card::write_mode(hw::InterfaceMode mode, u32 address) {
  if (mode == hw::InterfaceMode::kResetting) {
    if (!gateway_.reset_semaphore_taken()) return;
    boot();
    end_of_reset_ = Clock::now() + kChipResetTime;
  } else if (mode == hw::InterfaceMode::kDisabled) {
    reset();
  } else {
    mode_ = mode;
    queue_address_ = align_down(queue_address_, u64{1} << 32) | address;
    commands_->set_queue(Iova{queue_address_});
  }
}

void Card::write_uar(u32 uar, u32 offset, ConstBytes from) {
  if (firmware_->objects.uars.lookup(uar) == nullptr) return;
  if (from.size() == sizeof(u32) && (offset == hw::kUarEqArm || offset == hw::kUarEqUpdate)) {
    events_.doorbell(uar, load_be<u32>(from.data()), offset == hw::kUarEqArm);
  } else if (from.size() == sizeof(u64)) {
    const bool send = offset >= hw::kUarSendDoorbell && offset % kSendDoorbellSpacing == 0;
    if (send || offset == hw::kUarCqDoorbell) {
      adapter_.uar_write(uar, send ? hw::kUarSendDoorbell : offset, from_bytes<u64>(from));
    }
  }
}

void Card::completion_event(CqNumber cq) {
  if (const CqRecord* record = firmware_->objects.cqs.lookup(raw(cq))) {
    events_.post_completion(hw::Cqc::CEqnOrApuElement::get(record->context), cq);
  }
}

void Card::queue_event(QueueEvent event, u32 number) {
  constexpr u32 kCqOverrun = 1;
  EventEntry entry(static_cast<hw::EventType>(event));
  if (event == QueueEvent::kCqError) {
    entry.with<hw::CqError::Cqn>(number).with<hw::CqError::Syndrome>(kCqOverrun);
  } else {
    Objects& held = firmware_->objects;
    const hw::QueueType kind = held.rqs.lookup(number) != nullptr   ? hw::QueueType::kRq
                               : held.sqs.lookup(number) != nullptr ? hw::QueueType::kSq
                                                                    : hw::QueueType::kQp;
    const bool names_srq = event == QueueEvent::kSrqLimit || event == QueueEvent::kSrqCatastrophic;
    // No driver knows of a DC target's responders.
    if (!names_srq && kind == hw::QueueType::kQp && held.qps.lookup(number) == nullptr) return;
    entry.with<hw::QpEvents::QpnRqnSqn>(number).with<hw::QpEvents::Type>(names_srq ? 0 : raw(kind));
  }
  events_.post(entry);
}

void Card::port_event(u8 port, PortEvent event) {
  events_.post(EventEntry(hw::EventType::kPortChange, raw(event))
                   .with<hw::PortStateChangeEvent::PortNum>(port));
}

void Card::page_fault(const PageFault& fault) { report_page_fault(events_, adapter_, fault); }

Result<std::unique_ptr<Card>> Card::create(EventLoop& loop, Machine& machine, Fabric& network,
                                           Function function, const Quirks& quirks) {
  if ((quirks.ethernet || quirks.generation.ethernet_only) && !network.is_ethernet())
    return fail(EINVAL, "a card with no InfiniBand needs a fabric of Ethernet");
  Quirks fitted = quirks;
  fitted.ethernet = network.is_ethernet();
  Adapter& adapter = *TRY(machine.adapter(function));
  return std::unique_ptr<Card>(new Card(loop, machine, network, adapter, fitted));
}

}  // namespace uhca::model
