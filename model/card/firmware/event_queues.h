// The card's event queues: it writes EQEs into them, and interrupts when one is armed.
#pragma once

#include <deque>
#include <functional>

#include "hw/layout/eq.h"
#include "model/card/adapter/adapter.h"
#include "model/card/firmware/objects.h"

namespace uhca::model {

// Writes an EQE or a command entry. Its last byte hands it to the driver, which may be polling on
// another processor. A write that the IOMMU refuses is lost, as on PCI.
void write_with_owner_last(Adapter& adapter, Iova address, ConstBytes entry);

class EventEntry {
 public:
  explicit EventEntry(hw::EventType type, u8 subtype = 0) {
    hw::Eqe::EventType::set(bytes_, type);
    hw::Eqe::EventSubType::set(bytes_, subtype);
  }

  template <class F>
  EventEntry& with(u32 value) {
    F::set(hw::Eqe::EventData::of(bytes_), value);
    return *this;
  }

  hw::EventType type() const { return static_cast<hw::EventType>(hw::Eqe::EventType::get(bytes_)); }
  Bytes bytes() { return bytes_; }

 private:
  Context<hw::Eqe> bytes_{};
};

struct EqRecord : FirmwareObject {
  std::vector<u64> pages;
  u32 log_page_size = 12;
  u32 size = 0;
  u32 uar = 0;
  u32 vector = 0;
  u64 event_mask = 0;
  u32 produced = 0;
  u32 consumed = 0;
  bool armed = false;
  // Hardware would overrun a full ring. Here the driver may share the card's thread and have had
  // no turn to empty it, so events wait for room.
  std::deque<EventEntry> backlog;
};

class EventQueues {
 public:
  EventQueues(Adapter& adapter, std::function<void(u32 vector)> interrupt)
      : adapter_(adapter), interrupt_(std::move(interrupt)) {}

  ObjectTable<EqRecord>& table() { return table_; }
  void clear() { table_ = ObjectTable<EqRecord>("EQ"); }

  bool anyone_wants(hw::EventType type) { return subscriber(type) != nullptr; }
  // Posts to the queue whose mask has the event's type, if there is one.
  void post(const EventEntry& event);
  void post_completion(u32 eq, CqNumber cq);
  void doorbell(u32 uar, u32 value, bool arm);

 private:
  EqRecord* subscriber(hw::EventType type);
  void advance(EqRecord& eq);

  Adapter& adapter_;
  std::function<void(u32)> interrupt_;
  ObjectTable<EqRecord> table_{"EQ"};
};

}  // namespace uhca::model
