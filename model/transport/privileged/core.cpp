#include "model/transport/privileged/core.h"

namespace uhca::model {

void EventOutbox::completion(CqNumber cq) {
  post([cq](AdapterListener& listener) { listener.completion_event(cq); });
}

void EventOutbox::queue(QueueEvent event, u32 number) {
  post([event, number](AdapterListener& listener) { listener.queue_event(event, number); });
}

void EventOutbox::port(u8 port, PortEvent event) {
  post([port, event](AdapterListener& listener) { listener.port_event(port, event); });
}

void EventOutbox::page_fault(const PageFault& fault) {
  post([fault](AdapterListener& listener) { listener.page_fault(fault); });
}

void EventOutbox::post(std::function<void(AdapterListener&)> event) {
  pending_.push_back(std::move(event));
  if (delivery_.pending()) return;
  delivery_ = loop_.after(Duration::zero(), [this] {
    for (const auto& deliver : std::exchange(pending_, {})) {
      if (listener_ != nullptr) deliver(*listener_);
    }
  });
}

// A RoCE packet whose entry of the GID table has been emptied has no address to be sent from.
void Core::transmit(const Qp& qp, Packet packet) const {
  packet.migrated = qp.attributes.migration == Migration::kMigrated;
  if (!packet.is_plain_frame()) engine.network().transmit(port_of(qp), std::move(packet));
}

std::string Core::name_of(const Qp& qp) const {
  return fmt::format("{} QP {:#x}", engine.network().name(function.node), qp.public_number());
}

void Core::explain(const Qp& qp, const std::string& cause) const {
  explain(fmt::format("QP {:#x}: {}", qp.public_number(), cause));
}

}  // namespace uhca::model
