// What a port's connections and lookups share: its agent, and the sending and repeating of
// messages.
#pragma once

#include "mad/cm/messages.h"
#include "mad/port/agent.h"
#include "mad/sa/records.h"

namespace uhca::mad::cm {

// The protocol states a time as an exponent.
constexpr Duration time_of(u8 exponent) { return Duration(Duration::rep{4096} << exponent); }

// The defaults are Linux's.
struct Timing {
  u8 response_timeout = 20;  // 4.3 s
  u8 service_timeout = 24;   // 69 s, which an MRA asks for
  u8 retries = 15;
};

struct Messenger {
  // A message with its header and identifiers filled in.
  static Message compose(u16 attribute, u64 transaction, const Address& to, u32 local_id,
                         u32 remote_id = 0);

  // One that cannot be sent is as good as lost, which the protocol allows for.
  void send(Message message) const { (void)agent->send(std::move(message)); }

  Result<Address> address_of(const sa::Path& path) const;

  EventLoop& loop;
  const PortView& view;
  Timing timing;
  std::unique_ptr<Agent> agent;
};

template <class PrivateData>
Result<> put_private_data(Message& message, ConstBytes data) {
  constexpr size_t kRoom = PrivateData::kWidth / 8;
  if (data.size() > kRoom) {
    return fail(EINVAL, "{} bytes of private data do not fit in the message's {}", data.size(),
                kRoom);
  }
  PrivateData::set(message.bytes, data);
  return {};
}

template <class PrivateData>
std::vector<u8> private_data_of(const Message& message) {
  return copy_of(PrivateData::of(message.bytes));
}

// Sends a message again and again until it is stopped or the retries run out.
class Repeater {
 public:
  explicit Repeater(const Messenger& messenger) : messenger_(&messenger) {}

  void use(const Messenger& messenger) { messenger_ = &messenger; }
  // `give_up` may destroy the repeater.
  void start(Message message, Duration interval, u8 retries, std::function<void()> give_up);
  void repeat_now() const { messenger_->send(message_); }
  void postpone(Duration delay);
  void stop() { timer_.cancel(); }

 private:
  void expire();

  const Messenger* messenger_;
  Message message_;
  Duration interval_{};
  u8 retries_left_ = 0;
  std::function<void()> give_up_;
  EventLoop::Handle timer_;
};

}  // namespace uhca::mad::cm
