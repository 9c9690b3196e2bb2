#include "daemon/fabric/guest_session.h"

#include "hw/trace/decode.h"
#include "model/pci/pci_card.h"

namespace uhca::daemon {
namespace {

class GuestSession final : public Session {
 public:
  GuestSession(ObserverToken loan, std::unique_ptr<model::Card> card, EventLoop& loop,
               Request& request)
      : loan_(std::move(loan)),
        trace_(request.take_descriptor(2)),
        card_(std::move(card)),
        slot_(loop, *card_, request.take_descriptor(0), request.take_descriptor(1)) {}

  Result<> start(Explanations& explanations, const std::string& node) {
    const auto explain = [this, &explanations, node](std::string_view cause) {
      explanations.record(node, 0, cause);
      write_trace(fmt::format("# {}", cause));
    };
    card_->on_refusal(explain);
    if (trace_) {
      card_->on_command(
          [this](ConstBytes in, ConstBytes out) { write_trace(hw::decode_command(in, out)); });
    }
    return slot_.start([explain](const Error& error) { explain(error.message); });
  }

  // A second kLendCard asks whether the trace is whole.
  Result<> handle(Request& request) override {
    return request.op() == ipc::Op::kLendCard ? traced_ : Session::handle(request);
  }

 private:
  void write_trace(std::string line) {
    if (!trace_ || !traced_) return;
    line += '\n';
    errno = ENOSPC;  // what a short write means
    if (write(trace_.get(), line.data(), line.size()) != static_cast<ssize_t>(line.size())) {
      traced_ = fail_errno("writing the trace");
    }
  }

  ObserverToken loan_;
  Fd trace_;
  Result<> traced_;
  std::unique_ptr<model::Card> card_;
  model::PciCard slot_;
};

}  // namespace

Result<> lend_card(Daemon& daemon, Request& request) {
  model::Fabric& fabric = *TRY(daemon.fabric());
  const model::NodeId node{TRY(daemon.find_node(request.text()))};
  ObserverToken loan = TRY(daemon.lend(raw(node)));
  auto card = TRY(model::Card::create(daemon.loop(), *TRY(daemon.machine()), fabric, node,
                                      daemon.options().quirks));
  auto session =
      std::make_unique<GuestSession>(std::move(loan), std::move(card), daemon.loop(), request);
  TRY(session->start(daemon.explanations(), fabric.name(node)));
  request.connection().adopt(std::move(session));
  return {};
}

}  // namespace uhca::daemon
