// A fabric with recording adapters, driven by hand.
#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <map>

#include "ib/directed_route.h"
#include "model/network/fabric.h"

namespace uhca::model {

struct RecordingAdapter final : Endpoint {
  void receive(u8 /*port*/, const Packet& packet) override { packets.push_back(packet); }
  void port_updated(u8 /*port*/) override {}
  void port_event(u8 /*port*/, PortEvent event) override { events.push_back(event); }

  std::vector<Packet> packets;
  std::vector<PortEvent> events;
};

inline ib::MadBuffer make_mad(u8 management_class, u8 method, u16 attribute, u32 modifier = 0) {
  ib::MadBuffer mad{1, management_class, 1, method};
  ib::MadHeader::Attribute::set(mad, attribute);
  ib::MadHeader::Modifier::set(mad, modifier);
  return mad;
}

inline u32 status_of(ConstBytes mad) { return ib::MadHeader::Status::get(mad) & 0x7fff; }

class FabricRig : public testing::Test {
 protected:
  using Edit = std::function<void(Bytes data)>;

  void build(const Result<Topology>& topology) {
    ASSERT_TRUE(topology) << topology.error().message;
    fabric = std::make_unique<Fabric>(*loop, *topology);
  }

  void build_managed(const Result<Topology>& topology) {
    build(topology);
    ASSERT_TRUE(fabric->manage_statically());
  }

  // "leaf0:0" is a switch's own port.
  PortId port(std::string_view name) const {
    if (!name.ends_with(":0")) return fabric->topology().find_port(name).value();
    return {fabric->topology().find_node(name.substr(0, name.size() - 2)).value(), 0};
  }
  Lid lid(std::string_view name) const { return fabric->status(port(name)).lid; }
  u64 count(std::string_view name, Counter counter) {
    return fabric->counters(port(name))[counter];
  }

  RecordingAdapter& adapter(std::string_view host) {
    const NodeId node = port(host).node;
    fabric->attach(node, &adapters[node]);
    return adapters[node];
  }

  void settle() {
    for (int turn = 0; turn < 4; ++turn) loop->run_once({});
  }

  Packet datagram(std::string_view from, std::string_view to, u32 psn = 0) const {
    return {.dlid = lid(to),
            .slid = lid(from),
            .dest_qp = QpNumber{77},
            .psn = psn,
            .payload = {1, 2, 3}};
  }

  Path trace(std::string_view from, std::string_view to, u16 pkey = 0xffff, u8 sl = 0) const {
    return fabric->trace({port(from), lid(from), lid(to), sl, pkey});
  }

  // Sends a MAD over the wire, and returns what comes back first; nothing if nothing does.
  std::vector<u8> exchange(std::string_view from, Lid to, const ib::MadBuffer& mad) {
    const bool smp = ib::is_smp_class(mad[1]);
    const QpNumber qp = smp ? ib::kSmiQp : ib::kGsiQp;
    auto& arrived = adapter(from).packets;
    arrived.clear();
    fabric->transmit(port(from), {.vl = smp ? kManagementVl : u8{0},
                                  .dlid = to,
                                  .slid = lid(from),
                                  .dest_qp = qp,
                                  .qkey = ib::kGsiQkey,
                                  .source_qp = qp,
                                  .payload = {mad.begin(), mad.end()}});
    settle();
    return arrived.empty() ? std::vector<u8>{} : arrived.front().payload;
  }

  // These two go straight to a node's agent, as MAD_IFC does.
  ib::MadBuffer get(std::string_view where, u16 attribute, u32 modifier = 0) {
    auto smp = make_mad(UMAD_CLASS_SUBN_LID_ROUTED, UMAD_METHOD_GET, attribute, modifier);
    EXPECT_TRUE(fabric->local_mad(port(where), smp, {.ignore_mkey = true}));
    return smp;
  }

  // Reads an attribute, changes it, writes it back, and returns the status.
  u32 set(std::string_view where, u16 attribute, u32 modifier, const Edit& edit) {
    ib::MadBuffer smp = get(where, attribute, modifier);
    ib::MadHeader::Method::set(smp, UMAD_METHOD_SET);
    if (attribute == UMAD_SM_ATTR_PORT_INFO) {
      ib::PortInfo::State::set(ib::Smp::Data::of(smp), 0);
      ib::PortInfo::PhysicalState::set(ib::Smp::Data::of(smp), 0);
    }
    edit(ib::Smp::Data::of(smp));
    EXPECT_TRUE(fabric->local_mad(port(where), smp, {.ignore_mkey = true}));
    return status_of(smp);
  }

  template <class F>
  u32 set_port(std::string_view where, auto value) {
    return set(where, UMAD_SM_ATTR_PORT_INFO, port(where).number,
               [value](Bytes data) { F::set(data, value); });
  }

  template <class F>
  u64 port_field(std::string_view where) {
    const ib::MadBuffer smp = get(where, UMAD_SM_ATTR_PORT_INFO, port(where).number);
    return F::get(ib::Smp::Data::of(smp));
  }

  std::unique_ptr<EventLoop> loop = EventLoop::create().value();
  std::map<NodeId, RecordingAdapter> adapters;
  std::unique_ptr<Fabric> fabric;
};

}  // namespace uhca::model
