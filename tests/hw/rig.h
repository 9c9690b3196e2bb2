// A software card with its bus, and optionally our driver on it, in one process and thread.
#pragma once

#include <gtest/gtest.h>

#include "hw/command.h"
#include "hw/control/device.h"
#include "hw/dma_buffer.h"
#include "hw/layout/cq.h"
#include "hw/layout/hca.h"
#include "hw/layout/qp.h"
#include "hw/trace/decode.h"
#include "model/card/card.h"
#include "model/network/fabric.h"

namespace uhca::hw {

using namespace std::chrono_literals;

template <class T>
T must(Result<T> result) {
  if (!result) throw std::runtime_error(result.error().message);
  if constexpr (!std::is_void_v<T>) return *std::move(result);
}

template <class T>
testing::AssertionResult fails_with(const Result<T>& result, int code, std::string_view text) {
  if (result) return testing::AssertionFailure() << "it succeeded";
  if (result.error().code == code && result.error().message.contains(text)) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << result.error().code << ": " << result.error().message;
}

class CardRig : public testing::Test, public DeviceListener {
 protected:
  void plug(std::string_view quirks = "", const std::string& topology = "") {
    const model::Quirks parsed = must(model::Quirks::parse(quirks));
    model::Topology cabled = must(model::load_topology(topology));
    if (parsed.ethernet || parsed.generation.ethernet_only) cabled.make_ethernet();
    fabric = std::make_unique<model::Fabric>(*loop, std::move(cabled));
    if (!fabric->is_ethernet()) must(fabric->manage_statically());
    machine = must(model::Machine::create(*loop, *fabric));
    card = must(model::Card::create(*loop, *machine, *fabric, {host()}, parsed));
    card->on_command([this](ConstBytes in, ConstBytes out) {
      commands.push_back(command_name(opcode_of(in)));
      last_status = static_cast<Status>(MboxOut::Status::get(out));
    });
    bus = must(card->open_bus());
  }

  void start(std::string_view quirks = "") {
    plug(quirks);
    device = must(Device::open(*bus, *loop, options));
    device->set_listener(this);
    uar = AllocUarOut::Uar::get(must(Command<AllocUarIn>().run(*device)));
    memory = must(DmaBuffer::allocate(*bus, 2 * kPageSize));
  }

  model::NodeId host() const { return fabric->topology().first_host(); }

  template <class Condition>
  bool eventually(Condition condition) {
    for (const auto deadline = Clock::now() + 20s; !condition(); loop->run_once(1ms)) {
      if (Clock::now() > deadline) return false;
    }
    return true;
  }

  template <class In>
  Status status_of(const Command<In>& command) {
    (void)command.run(*device);
    return last_status;
  }

  u32 alloc_pd() { return AllocPdOut::Pd::get(must(Command<AllocPdIn>().run(*device))); }

  // The queues of these tests carry no traffic, so all share one page and one doorbell record.
  Command<CreateCqIn> cq_command() {
    Command<CreateCqIn> create(sizeof(u64));
    const Bytes context = create.section<CreateCqIn::CqContext>();
    Cqc::LogCqSize::set(context, 4);
    Cqc::UarPage::set(context, uar);
    Cqc::CEqnOrApuElement::set(context, device->info().completion_eq);
    Cqc::DbrAddr::set(context, memory.iova() + kPageSize);
    store_be<u64>(create.tail().data(), raw(memory.iova()));
    return create;
  }

  u32 create_cq() { return CreateCqOut::Cqn::get(must(cq_command().run(*device))); }

  void completion_event(CqNumber /*cq*/) override {}
  void queue_event(EventType /*event*/, u32 /*number*/) override {}
  void port_event(u8 port, PortChange change) override { port_events.emplace_back(port, change); }
  void warning(const std::string& cause) override { warnings.push_back(cause); }
  void fatal_error(const std::string& cause) override { fatal_errors.push_back(cause); }

  std::vector<std::string> commands;
  Status last_status{};
  std::vector<std::pair<u8, PortChange>> port_events;
  std::vector<std::string> warnings;
  std::vector<std::string> fatal_errors;
  DeviceOptions options{.health_interval = 5ms};
  std::unique_ptr<EventLoop> loop = must(EventLoop::create());
  std::unique_ptr<model::Fabric> fabric;
  std::unique_ptr<model::Machine> machine;
  std::unique_ptr<model::Card> card;
  std::unique_ptr<OwnerBus> bus;
  DmaBuffer memory;
  std::unique_ptr<Device> device;
  u32 uar = 0;
};

}  // namespace uhca::hw
