#include "mad/service.h"

#include "hw/register.h"

namespace uhca::mad {

Result<std::unique_ptr<Service>> Service::create(EventLoop& loop, hw::Device& device,
                                                 verbs::Host& host) {
  std::unique_ptr<Service> service(new Service(device, host));
  service->context_ = TRY(verbs::Context::open(host));
  service->pd_ = TRY(verbs::Pd::create(*service->context_));
  for (u8 number = 1; number <= host.info().port_count; ++number) {
    auto qps = TRY(SpecialQps::create(loop, device, *service->pd_, number));
    auto dispatcher = std::make_unique<Dispatcher>(loop, *qps);
    service->ports_.push_back({std::move(qps), std::move(dispatcher)});
  }
  return service;
}

bool Service::completion_event(CqNumber cq) {
  return std::ranges::any_of(ports_, [cq](auto& port) { return port.qps->completion_event(cq); });
}

// A device that has virtual ports keeps the capability mask in their context.
Result<> Service::set_capabilities(u8 port, u32 mask, bool present) {
  if (host_.info().is_ethernet())
    return fail(EOPNOTSUPP, "an Ethernet port has no subnet manager to tell");
  const u32 bits = present ? mask : 0;
  if (host_.info().has_virtual_ports()) {
    const u8 number = host_.info().port_count > 1 ? port : 0;
    hw::Command<hw::QueryHcaVportContextIn> query;
    const hw::Reply now = TRY(query.set<hw::QueryHcaVportContextIn::PortNum>(number).run(device_));
    const u32 changeable = hw::HcaVportContext::CapMask1FieldSelect::get(
        hw::QueryHcaVportContextOut::HcaVportContext::of(now));
    if ((mask & ~changeable) != 0) {
      return fail(EINVAL, "this function may not change port {}'s capabilities {:#x}", port,
                  mask & ~changeable);
    }
    hw::Command<hw::ModifyHcaVportContextIn> modify;
    modify.set<hw::ModifyHcaVportContextIn::PortNum>(number);
    const Bytes vport = modify.section<hw::ModifyHcaVportContextIn::HcaVportContext>();
    hw::HcaVportContext::CapMask1::set(vport, bits);
    hw::HcaVportContext::CapMask1FieldSelect::set(vport, mask);
    return modify.perform(device_);
  }
  const u32 others = TRY(host_.query_port(port)).port_cap_flags & ~mask;
  std::array<u8, hw::PcapReg::kBytes> contents{};
  hw::PcapReg::LocalPort::set(contents, port);
  store_be<u32>(hw::PcapReg::PortCapabilityMask::of(contents).data(), others | bits);
  return hw::access_register(device_, hw::RegisterAccess::kWrite, hw::RegisterId::kPcap, contents);
}

}  // namespace uhca::mad
