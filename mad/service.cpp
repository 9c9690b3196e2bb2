#include "mad/service.h"

#include "hw/layout/caps.h"
#include "hw/register.h"
#include "ib/subnet.h"
#include "mad/port/dispatcher.h"
#include "mad/qps/special_qps.h"

namespace uhca::mad {
namespace {

class DeviceService final : public Service {
 public:
  DeviceService(hw::Device& device, verbs::Host& host) : device_(device), host_(host) {}

  Result<> start(EventLoop& loop) {
    context_ = TRY(verbs::Context::open(host_));
    pd_ = TRY(verbs::Pd::create(*context_));
    for (u8 number = 1; number <= host_.info().port_count; ++number) {
      auto qps = TRY(SpecialQps::create(device_, *pd_, number));
      auto dispatcher = std::make_unique<Dispatcher>(loop, *qps);
      ports_.push_back({std::move(qps), std::move(dispatcher)});
    }
    return {};
  }

  Port& port(u8 number) override { return *ports_.at(number - 1).dispatcher; }
  void pkeys_changed(u8 port) override { ports_.at(port - 1).qps->forget_pkeys(); }

  bool completion_event(CqNumber cq) override {
    return std::ranges::any_of(ports_, [cq](auto& port) { return port.qps->completion_event(cq); });
  }

  // A device that has virtual ports keeps the capability mask in their context.
  Result<> set_is_sm(u8 port, bool is_sm) override {
    const u32 bit = is_sm ? ib::kIsSm : 0;
    if (hw::CmdHcaCap::IbVirt::get(host_.info().general_caps) != 0) {
      hw::Command<hw::ModifyHcaVportContextIn> modify;
      modify.set<hw::ModifyHcaVportContextIn::PortNum>(host_.info().port_count > 1 ? port : 0);
      const Bytes vport = modify.section<hw::ModifyHcaVportContextIn::HcaVportContext>();
      hw::HcaVportContext::CapMask1::set(vport, bit);
      hw::HcaVportContext::CapMask1FieldSelect::set(vport, ib::kIsSm);
      return modify.perform(device_);
    }
    const u32 others = TRY(host_.query_port(port)).port_cap_flags & ~ib::kIsSm;
    std::array<u8, hw::PcapReg::kBytes> contents{};
    hw::PcapReg::LocalPort::set(contents, port);
    store_be<u32>(hw::PcapReg::PortCapabilityMask::of(contents).data(), others | bit);
    return hw::access_register(device_, hw::RegisterAccess::kWrite, hw::RegisterId::kPcap,
                               contents);
  }

 private:
  struct ManagedPort {
    std::unique_ptr<SpecialQps> qps;
    std::unique_ptr<Dispatcher> dispatcher;
  };

  hw::Device& device_;
  verbs::Host& host_;
  std::unique_ptr<verbs::Context> context_;
  std::unique_ptr<verbs::Pd> pd_;
  std::vector<ManagedPort> ports_;
};

}  // namespace

Result<std::unique_ptr<Service>> Service::create(EventLoop& loop, hw::Device& device,
                                                 verbs::Host& host) {
  auto service = std::make_unique<DeviceService>(device, host);
  TRY(service->start(loop));
  return service;
}

}  // namespace uhca::mad
