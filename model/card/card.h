// A software ConnectX-5 as its host sees it: BAR 0, interrupts and a reset line.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "base/event_loop.h"
#include "hw/bus.h"
#include "hw/layout/products.h"
#include "model/card/adapter/machine.h"
#include "model/card/firmware/quirks.h"

namespace uhca::model {

class Card {
 public:
  // A node has at most one card at a time. The arguments must outlive the card.
  static Result<std::unique_ptr<Card>> create(EventLoop& loop, Machine& machine, Fabric& network,
                                              NodeId node, const Quirks& quirks = {});
  virtual ~Card() = default;

  // Opens the bus for a driver in this process. The card must outlive the bus.
  virtual Result<std::unique_ptr<hw::OwnerBus>> open_bus() = 0;

  // The bytes are in the order of the PCI transaction.
  virtual void read_bar(u64 offset, Bytes to) = 0;
  virtual void write_bar(u64 offset, ConstBytes from) = 0;
  virtual void on_interrupt(std::function<void(u32 vector)> raise) = 0;
  virtual void reset() = 0;
  virtual u16 pci_device() const = 0;
  // Runs the commands that are due, for a caller that keeps the event loop from running.
  virtual void advance() = 0;
  virtual Adapter& adapter() = 0;
  // Counts firmware's records of each kind of object. No command tells a driver this.
  virtual std::map<std::string, u64> count_objects() const = 0;

  // The card shows `trace` each command that firmware runs, with its reply.
  virtual void on_command(std::function<void(ConstBytes in, ConstBytes out)> trace) = 0;
  // The card tells `sink` why firmware refused a command. The driver sees only the syndrome.
  virtual void on_refusal(std::function<void(std::string_view cause)> sink) = 0;

  // Firmware halts and reports the syndrome in its health buffer.
  virtual void crash(u8 syndrome) = 0;
  // The card leaves the bus: reads give all ones, and writes are lost.
  virtual void unplug() = 0;
};

}  // namespace uhca::model
