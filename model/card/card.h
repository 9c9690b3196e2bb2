// A software ConnectX as its host sees it: BAR 0, the gateway, interrupts and a reset line.
#pragma once

#include "hw/layout/products.h"
#include "model/card/adapter/machine.h"
#include "model/card/command_interface.h"
#include "model/card/gateway.h"

namespace uhca::model {

class Card final : private AdapterListener {
 public:
  // A function has at most one Card at a time. The arguments must outlive the card.
  static Result<std::unique_ptr<Card>> create(EventLoop& loop, Machine& machine, Fabric& network,
                                              Function function, const Quirks& quirks = {});
  ~Card() override;

  // Opens the bus for a driver in this process. The card must outlive the bus.
  Result<std::unique_ptr<hw::OwnerBus>> open_bus();

  // The bytes are in the order of the PCI transaction.
  void read_bar(u64 offset, Bytes to);
  void write_bar(u64 offset, ConstBytes from);
  void on_interrupt(std::function<void(u32 vector)> raise) { raise_ = std::move(raise); }
  // A reset of the function does not restart firmware that has crashed.
  void reset();
  // Without DMA the card loses its queues, and fetches no command.
  void allow_dma(bool allow);
  const Quirks& quirks() const { return quirks_; }
  Gateway& gateway() { return gateway_; }
  // Runs the commands that are due, for a caller that keeps the event loop from running.
  void advance() {
    if (!halted()) commands_->advance();
  }
  Adapter& adapter() { return adapter_; }
  // Counts firmware's records of each kind of object. No command tells a driver this.
  std::map<std::string, u64> count_objects() const;

  // The card shows `trace` each command that firmware runs, with its reply.
  void on_command(std::function<void(ConstBytes in, ConstBytes out)> trace) {
    observers_.trace = std::move(trace);
  }
  // The card tells `sink` why firmware refused a command. The driver sees only the syndrome.
  void on_refusal(std::function<void(std::string_view cause)> sink) {
    observers_.refusal = std::move(sink);
  }

  // Firmware halts and reports the syndrome in its health buffer.
  void crash(u8 syndrome) { firmware_->crash(syndrome); }
  // The card leaves the bus: reads give all ones, and writes are lost.
  void unplug();

 private:
  Card(EventLoop& loop, Machine& machine, Fabric& network, Adapter& adapter, const Quirks& quirks);
  void boot();
  bool halted() const { return unplugged_ || !dma_allowed_ || firmware_->crash_syndrome != 0; }
  bool resetting() const { return Clock::now() < end_of_reset_; }
  u32 health_counter() const;
  Context<hw::InitialSeg> init_segment() const;
  void write_init_segment(u64 offset, u32 value);
  void write_mode(hw::InterfaceMode mode, u32 address);
  void write_uar(u32 uar, u32 offset, ConstBytes from);
  void completion_event(CqNumber cq) override;
  void queue_event(QueueEvent event, u32 number) override;
  void port_event(u8 port, PortEvent event) override;
  void page_fault(const PageFault& fault) override;

  EventLoop& loop_;
  Machine& machine_;
  Fabric& network_;
  Adapter& adapter_;
  const Quirks quirks_;
  CommandObservers observers_;
  std::function<void(u32)> raise_;
  EventQueues events_{adapter_, [this](u32 vector) {
                        if (raise_) raise_(vector);
                      }};
  std::optional<Firmware> firmware_;
  std::optional<CommandInterface> commands_;
  Gateway gateway_;
  u64 queue_address_ = 0;
  hw::InterfaceMode mode_{};
  Clock::time_point end_of_reset_;
  bool dma_allowed_ = true;
  bool unplugged_ = false;
};

}  // namespace uhca::model
