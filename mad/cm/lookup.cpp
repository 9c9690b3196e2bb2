#include "mad/cm/lookup.h"

#include <infiniband/umad_cm.h>

namespace uhca::mad::cm {

struct Lookups::Question {
  Question(Lookups& lookups, u32 number, Callback done)
      : lookups(lookups), number(number), done(std::move(done)), repeater(lookups.messenger_) {
    lookups.questions_[number] = this;
  }
  Question(const Question&) = delete;
  ~Question() { lookups.questions_.erase(number); }

  void finish(Result<LookupAnswer> answer) {
    repeater.stop();
    lookups.questions_.erase(number);
    std::exchange(done, nullptr)(std::move(answer));
  }

  Lookups& lookups;
  u32 number;
  Callback done;
  Repeater repeater;
};

Result<ObserverToken> Lookups::ask(const sa::Path& path, ConstBytes private_data, Callback done) {
  Message request =
      Messenger::compose(UMAD_CM_ATTR_SIDR_REQ, messenger_.agent->new_transaction_id(),
                         TRY(messenger_.address_of(path)), ++last_request_);
  SidrReq::Pkey::set(request.bytes, path.pkey);
  SidrReq::ServiceId::set(request.bytes, path.service_id);
  TRY(put_private_data<SidrReq::PrivateData>(request, private_data));

  const std::string peer = messenger_.view.is_ethernet() ? sa::to_string(path.dgid)
                                                         : fmt::format("LID {}", raw(path.dlid));
  auto question = std::make_shared<Question>(*this, last_request_, std::move(done));
  question->repeater.start(
      std::move(request), time_of(messenger_.timing.response_timeout), messenger_.timing.retries,
      [self = question.get(), peer] { self->finish(fail(ETIMEDOUT, "{} did not answer", peer)); });
  return question;
}

void Lookups::receive_reply(const Message& reply) {
  const auto found = questions_.find(LocalId::get(reply.bytes));
  if (found == questions_.end()) return;
  found->second->finish(LookupAnswer{static_cast<SidrStatus>(SidrRep::Status::get(reply.bytes)),
                                     QpNumber{SidrRep::Qpn::get(reply.bytes)},
                                     SidrRep::Qkey::get(reply.bytes),
                                     private_data_of<SidrRep::PrivateData>(reply)});
}

void Lookups::receive_request(Message request) {
  const bool is_new =
      open_inquiries_.emplace(request.address.lid, LocalId::get(request.bytes)).second;
  if (is_new) listener_(std::make_unique<Inquiry>(*this, std::move(request)));
}

Result<> Inquiry::answer(const LookupAnswer& answer) {
  if (!open_) return fail(EINVAL, "the request has been answered already");
  Message reply =
      Messenger::compose(UMAD_CM_ATTR_SIDR_REP, ib::MadHeader::TransactionId::get(request_.bytes),
                         request_.address, LocalId::get(request_.bytes));
  SidrRep::Status::set(reply.bytes, answer.status);
  SidrRep::Qpn::set(reply.bytes, answer.qp);
  SidrRep::ServiceId::set(reply.bytes, service_id());
  SidrRep::Qkey::set(reply.bytes, answer.qkey);
  TRY(put_private_data<SidrRep::PrivateData>(reply, answer.private_data));
  lookups_.messenger_.send(std::move(reply));
  ignore();
  return {};
}

void Inquiry::ignore() {
  if (!std::exchange(open_, false)) return;
  lookups_.open_inquiries_.erase({request_.address.lid, LocalId::get(request_.bytes)});
}

}  // namespace uhca::mad::cm
