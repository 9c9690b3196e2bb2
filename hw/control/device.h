// A ConnectX that is up: its command queue, firmware pages, event queues and health.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "base/event_loop.h"
#include "hw/bus.h"
#include "hw/command_channel.h"
#include "hw/device_info.h"
#include "hw/layout/eq.h"

namespace uhca::hw {

// Called from the event loop, never from inside a command.
class DeviceListener {
 public:
  virtual ~DeviceListener() = default;

  virtual void completion_event(CqNumber cq) = 0;
  // `number` is the CQ's, SRQ's or QP's, as the event implies.
  virtual void queue_event(EventType event, u32 number) = 0;
  virtual void port_event(u8 port, PortChange change) = 0;
  // Called once. The device has been reset and does no more DMA. From now on, commands that
  // release or stop an object succeed without reaching it, and the rest fail with EIO.
  virtual void fatal_error(const std::string& cause) = 0;
};

// Sees each command with its reply. hw/trace/decode.h makes text of them.
using CommandTrace = std::function<void(ConstBytes in, ConstBytes out)>;

struct DeviceOptions {
  Duration firmware_timeout = std::chrono::seconds(120);  // for firmware to boot
  Duration command_timeout = std::chrono::seconds(60);
  Duration health_interval = std::chrono::seconds(1);
  CommandTrace trace;
};

// For the event loop's thread only. execute() waits for firmware by polling.
class Device : public CommandChannel {
 public:
  // Resets the device and brings it up. The destructor tears it down; bus and loop outlive it.
  static Result<std::unique_ptr<Device>> open(OwnerBus& bus, EventLoop& loop,
                                              DeviceOptions options = {});

  virtual OwnerBus& bus() = 0;
  virtual const DeviceInfo& info() const = 0;
  virtual void set_listener(DeviceListener* listener) = 0;

  // Delivers the events that the device has written so far. After destroying an object, call this
  // before its number is used again, so that no old event is taken for the new object's.
  virtual void drain_events() = 0;

  // Whether the port lets this function use QP0. A virtual function's may not.
  virtual Result<bool> has_smi(u8 port) = 0;
  virtual Result<double> temperature() = 0;   // in degrees Celsius
  virtual Result<> health() const = 0;        // the cause, after a fatal error
  virtual size_t firmware_pages() const = 0;  // lent to firmware now
};

}  // namespace uhca::hw
