#include "model/card/firmware/event_queues.h"

#include "hw/barrier.h"

namespace uhca::model {
namespace {

constexpr u32 kEqCounterMask = 0xffffff;

u32 unread_events(const EqRecord& eq) { return (eq.produced - eq.consumed) & kEqCounterMask; }

}  // namespace

void write_with_owner_last(Adapter& adapter, Iova address, ConstBytes entry) {
  adapter.dma_write(address, entry.first(entry.size() - 1));
  hw::order_writes_for_device();
  adapter.dma_write(address + (entry.size() - 1), entry.last(1));
}

EqRecord* EventQueues::subscriber(hw::EventType type) {
  for (auto& [number, eq] : table_) {
    if ((eq.event_mask >> raw(type) & 1) != 0) return &eq;
  }
  return nullptr;
}

void EventQueues::post(const EventEntry& event) {
  EqRecord* eq = subscriber(event.type());
  if (eq == nullptr) return;
  eq->backlog.push_back(event);
  advance(*eq);
}

void EventQueues::post_completion(u32 number, CqNumber cq) {
  EqRecord& eq = *table_.lookup(number);  // A CQ keeps its EQ from being destroyed.
  eq.backlog.push_back(
      EventEntry(hw::EventType::kCompletion).with<hw::CompEvent::CqNumber>(raw(cq)));
  advance(eq);
}

void EventQueues::doorbell(u32 uar, u32 value, bool arm) {
  EqRecord* eq = table_.lookup(value >> 24);
  if (eq == nullptr || eq->uar != uar) return;
  eq->consumed = value & kEqCounterMask;
  eq->armed |= arm;
  advance(*eq);
}

void EventQueues::advance(EqRecord& eq) {
  for (; !eq.backlog.empty() && unread_events(eq) < eq.size; eq.backlog.pop_front()) {
    const Bytes entry = eq.backlog.front().bytes();
    hw::Eqe::Owner::set(entry, (eq.produced & eq.size) != 0);
    const u64 offset = (eq.produced++ & (eq.size - 1)) * hw::Eqe::kBytes;
    const Iova address =
        Iova{eq.pages[offset >> eq.log_page_size]} + (offset & ((u64{1} << eq.log_page_size) - 1));
    write_with_owner_last(adapter_, address, entry);
  }
  if (eq.armed && unread_events(eq) != 0) {
    eq.armed = false;
    interrupt_(eq.vector);
  }
}

}  // namespace uhca::model
