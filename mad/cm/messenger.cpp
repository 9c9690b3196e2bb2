#include "mad/cm/messenger.h"

namespace uhca::mad::cm {

Message Messenger::compose(u16 attribute, u64 transaction, const Address& to, u32 local_id,
                           u32 remote_id) {
  Message message{.bytes = std::vector<u8>(ib::kMadBytes), .address = to};
  message.address.qp = ib::kGsiQp;  // A peer's CM listens there, whichever QP it sends from.
  ib::start_mad(message.bytes, UMAD_CLASS_CM, kClassVersion, UMAD_METHOD_SEND, attribute,
                transaction);
  LocalId::set(message.bytes, local_id);
  RemoteId::set(message.bytes, remote_id);
  return message;
}

Result<Address> Messenger::address_of(const sa::Path& path) const {
  const auto pkey_index = view.pkey_index(path.pkey);
  if (!pkey_index)
    return fail(EINVAL, "the port is not in the path's partition {:#06x}", path.pkey);
  const auto gid_index = view.gid_index(path.sgid, path.roce_version);
  if (!gid_index)
    return fail(EINVAL, "the port does not have the GID {}", sa::to_string(path.sgid));
  Address address{.lid = path.dlid,
                  .sl = path.sl,
                  .path_bits = view.path_bits(path.slid),
                  .pkey_index = *pkey_index};
  if (path.has_grh()) {
    address.global = {path.dgid, path.flow_label, *gid_index, path.hop_limit, path.traffic_class};
  }
  return address;
}

void Repeater::start(Message message, Duration interval, u8 retries,
                     std::function<void()> give_up) {
  message_ = std::move(message);
  interval_ = interval;
  retries_left_ = retries;
  give_up_ = std::move(give_up);
  repeat_now();
  postpone(interval_);
}

void Repeater::postpone(Duration delay) {
  timer_ = messenger_->loop.after(delay, [this] { expire(); });
}

void Repeater::expire() {
  if (retries_left_ == 0) return std::exchange(give_up_, nullptr)();
  --retries_left_;
  repeat_now();
  postpone(interval_);
}

}  // namespace uhca::mad::cm
