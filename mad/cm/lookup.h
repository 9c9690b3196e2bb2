// Service ID resolution (SIDR): how a datagram client learns its server's QP number and Q_Key.
#pragma once

#include <cstdlib>
#include <map>
#include <set>

#include "base/observers.h"
#include "mad/cm/messenger.h"

namespace uhca::mad::cm {

struct LookupAnswer {
  SidrStatus status = SidrStatus::kValid;
  QpNumber qp{};
  u32 qkey = 0;
  std::vector<u8> private_data;
};

class Lookups;

// Another port's question. Destroying it unanswered refuses it.
class Inquiry {
 public:
  Inquiry(Lookups& lookups, Message request) : lookups_(lookups), request_(std::move(request)) {}
  Inquiry(const Inquiry&) = delete;
  ~Inquiry() { (void)answer({SidrStatus::kRejected}); }

  u64 service_id() const { return SidrReq::ServiceId::get(request_.bytes); }
  u32 request_number() const { return LocalId::get(request_.bytes); }
  u16 pkey() const { return SidrReq::Pkey::get(request_.bytes); }
  std::vector<u8> private_data() const { return private_data_of<SidrReq::PrivateData>(request_); }

  Result<> answer(const LookupAnswer& answer);
  void ignore();  // so that the asker repeats it later

 private:
  Lookups& lookups_;
  Message request_;
  bool open_ = true;
};

class Lookups {
 public:
  using Callback = std::function<void(Result<LookupAnswer>)>;
  using Listener = std::function<void(std::unique_ptr<Inquiry>)>;

  Lookups(const Messenger& messenger, Listener listener)
      : messenger_(messenger), listener_(std::move(listener)) {}

  // Asks for the path's service. `done` gets the answer or ETIMEDOUT, unless the token is dropped.
  Result<ObserverToken> ask(const sa::Path& path, ConstBytes private_data, Callback done);
  u32 last_request_number() const { return last_request_; }

  void receive_request(Message request);
  void receive_reply(const Message& reply);

 private:
  friend class Inquiry;
  struct Question;
  using Asker = std::pair<Lid, u32>;  // with its request's number

  const Messenger& messenger_;
  Listener listener_;
  // Virtual ports share a LID, so a server can tell their requests apart only by these numbers.
  u32 last_request_ = arc4random();
  std::map<u32, Question*> questions_;
  std::set<Asker> open_inquiries_;
};

}  // namespace uhca::mad::cm
