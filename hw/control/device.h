// A ConnectX that is up: its command queue, firmware pages, event queues and health.
#pragma once

#include "hw/control/command_queue.h"
#include "hw/control/ethernet_port.h"
#include "hw/control/event_queue.h"
#include "hw/control/firmware_pages.h"
#include "hw/control/init_segment.h"
#include "hw/device_info.h"

namespace uhca::hw {

// Called from the event loop, never from inside a command.
class DeviceListener {
 public:
  virtual ~DeviceListener() = default;

  virtual void completion_event(CqNumber cq) = 0;
  // `number` is the CQ's, SRQ's or QP's, as the event implies.
  virtual void queue_event(EventType event, u32 number) = 0;
  virtual void raw_queue_event(EventType /*event*/, QueueType /*type*/, u32 /*number*/) {}
  virtual void port_event(u8 port, PortChange change) = 0;
  // Firmware is in trouble, but the device goes on.
  virtual void warning(const std::string& cause) = 0;
  // Called once. The device has been reset and does no more DMA. From now on, commands that
  // release or stop an object succeed without reaching it, and the rest fail with EIO.
  virtual void fatal_error(const std::string& cause) = 0;
};

// For the event loop's thread only. execute() waits for firmware by polling.
class Device final : public CommandChannel {
 public:
  // Resets the device and brings it up. The destructor tears it down; bus and loop outlive it.
  static Result<std::unique_ptr<Device>> open(OwnerBus& bus, EventLoop& loop,
                                              DeviceOptions options = {});
  ~Device() override;
  Result<> execute(ConstBytes in, Bytes out) override;

  OwnerBus& bus() { return bus_; }
  const DeviceInfo& info() const { return info_; }
  EthernetPort& ethernet() { return ethernet_; }  // On InfiniBand it stays empty.
  void set_listener(DeviceListener* listener) { listener_ = listener; }

  // Delivers the events that the device has written so far. After destroying an object, call this
  // before its number is used again, so that no old event is taken for the new object's.
  void drain_events();

  // Whether the port lets this function use QP0. A virtual function's may not.
  Result<bool> has_smi(u8 port);
  Result<double> temperature();                            // in degrees Celsius
  Result<> health() const { return health_; }              // the cause, after a fatal error
  size_t firmware_pages() const { return pages_.lent(); }  // lent to firmware now

 private:
  Device(OwnerBus& bus, EventLoop& loop, DeviceOptions options)
      : bus_(bus), loop_(loop), options_(std::move(options)) {}

  Result<> start();
  Result<> create_event_queues();
  Result<> allocate_counter_sets();
  Result<> stop();
  Result<ObserverToken> watch(u32 vector, const std::function<void()>& handler);
  void control_interrupt();
  void completion_interrupt();
  void serve_page_requests();
  void deliver(const EqEntry& entry);
  void schedule_health_check();
  bool survives(const Error& failure);
  void give_up(const Error& cause);

  OwnerBus& bus_;
  EventLoop& loop_;
  DeviceOptions options_;
  CommandQueue commands_{bus_, options_};
  FirmwarePages pages_{bus_, commands_};
  DeviceInfo info_;
  EthernetPort ethernet_{*this, info_};
  Uar uar_;
  EventQueue async_events_;
  EventQueue page_events_;
  EventQueue completion_events_;
  ObserverToken control_interrupt_;
  ObserverToken completion_interrupt_;
  EventLoop::Handle health_timer_;
  HealthWatch health_watch_;
  Result<> health_;
  DeviceListener* listener_ = nullptr;
  bool started_ = false;
};

}  // namespace uhca::hw
