// Any series of MADs, received or sent by a port's agents. Each record is an action, a length and
// the start of a MAD. Firmware is a software host's.
#include "mad/port/dispatcher.h"
#include "model/network/fabric.h"
#include "tests/fuzz/target.h"

namespace uhca::fuzz {
namespace {

struct LonePort final : mad::Transceiver {
  explicit LonePort(EventLoop& loop)
      : fabric(std::make_unique<model::Fabric>(loop, model::default_topology())) {}

  u8 port_number() const override { return 1; }
  bool has_qp0() const override { return true; }
  bool has_baseboard_agent() override { return true; }
  void deliver_to(Sink to) override { sink = std::move(to); }
  Result<> send(QpNumber /*qp*/, const mad::Address& /*to*/,
                const ib::MadBuffer& /*mad*/) override {
    return {};
  }
  bool ask_firmware(Bytes mad, Lid requester) override {
    return fabric->local_mad({model::NodeId{node}, 1}, mad, {.slid = requester});
  }

  std::unique_ptr<model::Fabric> fabric;
  Sink sink;
  u32 node = 0;
};

}  // namespace

void run(ConstBytes input) {
  static const auto loop = EventLoop::create().value();
  LonePort port(*loop);
  mad::Dispatcher dispatcher(*loop, port);
  const auto check = [](const mad::Message& message) {
    require(message.bytes.size() >= 40, "a message has its class's headers");
  };
  const auto all = ~std::bitset<128>();
  std::vector<std::unique_ptr<mad::Agent>> agents;
  for (const mad::Registration& registration : {
           mad::Registration{ib::kSmiQp, UMAD_CLASS_SUBN_DIRECTED_ROUTE, 1, all},
           mad::Registration{ib::kGsiQp, UMAD_CLASS_SUBN_ADM, 2, all, 0, mad::Rmpp::kManaged},
           mad::Registration{ib::kGsiQp, 0x30, 1, all, 1, mad::Rmpp::kManaged},
           mad::Registration{ib::kGsiQp, 0x31, 1, all, 1, mad::Rmpp::kRaw},
       }) {
    agents.push_back(dispatcher.register_agent(registration, check).value());
  }

  while (!input.empty()) {
    const u8 action = take_byte(input);
    mad::Agent& agent = *agents[action & 3];
    const ConstBytes start = take(input, take_byte(input));
    mad::Message message{{start.begin(), start.end()}};
    ib::MadHeader::AgentId::set(message.bytes, agent.id());
    port.node = action >> 2 & 2;
    if ((action & 0x80) != 0) {
      message.bytes.resize(message.bytes.size() << (action >> 4 & 7));
      static_cast<void>(agent.send(std::move(message), {std::chrono::hours(action & 4), 1}));
    } else {
      message.bytes.resize(ib::kMadBytes);
      port.sink((action & 3) == 0 ? ib::kSmiQp : ib::kGsiQp, std::move(message));
    }
  }
  loop->run_once({});
}

}  // namespace uhca::fuzz
