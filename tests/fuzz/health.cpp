// The sweep of `uhca health`, against a fabric whose answers the input damages. The first byte
// chooses the source. Each record after it has how many answers to leave alone, an offset in the
// next one, and the byte to put there. An offset of 0 loses that answer.
#include "mad/sweep/sweep.h"
#include "model/network/fabric.h"
#include "tests/fuzz/target.h"

namespace uhca::fuzz {
namespace {

class LyingFabric final : public mad::Port {
 public:
  LyingFabric(EventLoop& loop, ConstBytes lies)
      : loop_(loop), fabric_(loop, model::default_topology()), lies_(lies) {
    require(fabric_.manage_statically().has_value(), "the fabric comes up");
    honest_ = take_byte(lies_);
  }

  Result<std::unique_ptr<mad::Agent>> register_agent(const mad::Registration& /*registration*/,
                                                     mad::Receiver /*receiver*/) override {
    return std::make_unique<Asker>(*this);
  }

 private:
  struct Asker final : mad::Agent {
    explicit Asker(LyingFabric& fabric) : fabric(fabric) {}
    u32 id() const override { return 1; }
    u64 new_transaction_id() override { return 1; }
    void cancel(mad::SendId /*send*/) override {}
    void set_timeout(mad::SendId /*send*/, Duration /*timeout*/) override {}
    Result<mad::SendId> send(mad::Message message, mad::Patience /*patience*/,
                             mad::Completion done) override {
      turns.push_back(
          fabric.loop_.after({}, [this, message, done] { done(fabric.answer(message)); }));
      return mad::SendId{};
    }

    LyingFabric& fabric;
    std::vector<EventLoop::Handle> turns;
  };

  std::optional<model::PortId> destination(const mad::Message& request) const {
    const model::Topology& topology = fabric_.topology();
    if (!ib::is_directed(request.bytes)) {
      for (u32 node = 0; node < topology.nodes.size(); ++node) {
        const model::PortId port{model::NodeId{node}, 1};
        if (fabric_.status(port).lid == request.address.lid) return port;
      }
      return std::nullopt;
    }
    std::optional<model::PortId> port = model::PortId{topology.first_host(), 1};
    for (u32 hop = 1; port && hop <= ib::Smp::HopCount::get(request.bytes); ++hop) {
      const auto& ports = topology[port->node].ports;
      const u8 exit = ib::Smp::InitialPath::of(request.bytes)[hop];
      port = exit < ports.size() ? ports[exit].peer : std::nullopt;
    }
    return port;
  }

  Result<mad::Message> answer(mad::Message message) {
    const std::optional<model::PortId> port = destination(message);
    bool lost = !port || !fabric_.local_mad(*port, message.bytes, {});
    for (; honest_ == 0 && !lies_.empty(); honest_ = take_byte(lies_)) {
      const u8 offset = take_byte(lies_);
      message.bytes[offset] = take_byte(lies_);
      lost |= offset == 0;
    }
    --honest_;
    if (lost) return fail(ETIMEDOUT, "the answer is lost");
    return message;
  }

  EventLoop& loop_;
  model::Fabric fabric_;
  ConstBytes lies_;
  u8 honest_ = 0;
};

}  // namespace

void run(ConstBytes input) {
  static const auto loop = EventLoop::create().value();
  const mad::health::Options options{.source = mad::health::Source(take_byte(input) % 3)};
  LyingFabric fabric(*loop, input);
  const auto survey = mad::health::sweep(*loop, fabric, options);
  require(!survey || survey->finished, "a sweep ends before its deadline");
  if (input.empty()) {
    require(survey && survey->nodes.size() == 3 && survey->nodes[2].readings.sensors.size() == 2,
            "honest answers give every node's sensors");
  }
}

}  // namespace uhca::fuzz
