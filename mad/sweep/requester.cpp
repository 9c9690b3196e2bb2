#include "mad/sweep/requester.h"

#include "ib/baseboard.h"
#include "ib/transport.h"

namespace uhca::mad::health {

using ib::MadHeader;

Result<std::unique_ptr<Requester>> Requester::create(Port& port, const Options& options,
                                                     std::function<void(Result<>)> idle) {
  std::unique_ptr<Requester> requester(new Requester(options, std::move(idle)));
  requester->smi_ = TRY(port.register_agent({.qp = ib::kSmiQp}, {}));
  requester->gsi_ = TRY(port.register_agent({.qp = ib::kGsiQp}, {}));
  return requester;
}

Request Requester::smp(const Route& route, u8 method, u16 attribute, u32 modifier) const {
  Request request{.lid = ib::kPermissiveLid};
  const Bytes mad = request.mad;
  ib::start_mad(mad, UMAD_CLASS_SUBN_DIRECTED_ROUTE, 1, method, attribute, 0);
  MadHeader::Modifier::set(mad, modifier);
  ib::Smp::Mkey::set(mad, options_.mkey);
  ib::Smp::DrSlid::set(mad, ib::kPermissiveLid);
  ib::Smp::DrDlid::set(mad, ib::kPermissiveLid);
  ib::Smp::HopCount::set(mad, route.size());
  std::ranges::copy(route, &ib::Smp::InitialPath::of(mad)[1]);
  return request;
}

Request Requester::general(Lid lid, u8 management_class, u8 method, u16 attribute) const {
  Request request{.lid = lid};
  ib::start_mad(request.mad, management_class, 1, method, attribute, 0);
  if (management_class == UMAD_CLASS_BM) ib::BaseboardMad::Bkey::set(request.mad, options_.bkey);
  return request;
}

void Requester::send(Request request) {
  waiting_.push_back(std::move(request));
  fill_window();
}

void Requester::fill_window() {
  while (idle_ && in_flight_ < options_.window && !waiting_.empty()) {
    Request request = std::move(waiting_.front());
    waiting_.pop_front();
    if (request.wanted && !request.wanted()) continue;
    const bool smp = ib::is_directed(request.mad);
    Agent& agent = smp ? *smi_ : *gsi_;
    MadHeader::TransactionId::set(request.mad, agent.new_transaction_id());
    Message message{copy_of(request.mad),
                    {.lid = request.lid, .qp = smp ? ib::kSmiQp : ib::kGsiQp}};
    if (!smp) message.address.pkey_index = pkey_index_;
    ++in_flight_;
    ++sent_;
    const auto sent =
        agent.send(std::move(message), {options_.timeout, options_.retries},
                   [this, request = std::move(request)](const Result<Message>& outcome) {
                     complete(request, outcome);
                   });
    if (!sent) std::exchange(idle_, {})(Failure(sent.error()));
  }
}

void Requester::complete(const Request& request, const Result<Message>& outcome) {
  --in_flight_;
  if (!idle_) return;
  if (!outcome && outcome.error().code != ETIMEDOUT)
    return std::exchange(idle_, {})(Failure(outcome.error()));
  const bool answers =
      outcome && outcome->bytes.size() == ib::kMadBytes &&
      MadHeader::Attribute::get(outcome->bytes) == MadHeader::Attribute::get(request.mad);
  request.done(answers ? ConstBytes(outcome->bytes) : ConstBytes());
  fill_window();
  if (idle_ && in_flight_ == 0) std::exchange(idle_, {})({});
}

}  // namespace uhca::mad::health
