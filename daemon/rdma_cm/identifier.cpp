#include "daemon/rdma_cm/identifier.h"

#include "daemon/rdma_cm/stack.h"

namespace uhca::daemon {
namespace {

constexpr u32 kRdmaCmQkey = 0x01234567;

template <class T>
Result<T> option_value(ConstBytes bytes) {
  if (bytes.size() != sizeof(T)) return fail(EINVAL, "the option takes {} bytes", sizeof(T));
  return from_bytes<T>(bytes);
}

}  // namespace

Identifier::~Identifier() {
  if (holds_port_) stack_.unbind(*this);
}

u32 Identifier::qkey() const {
  return qkey_.value_or(space_ == RDMA_PS_IPOIB ? ib::kUsualIpoibQkey : kRdmaCmQkey);
}

void Identifier::post(CmEventType type, int status, const rdma_ucm_event_resp& details) {
  // The program has no handle for a request that it has not accepted, so rdma_accept fails instead.
  if (uid_ == 0) return;
  CmEvent event{.owner = number_, .record = details};
  event.record.uid = uid_;
  if (type != CmEventType::kConnectRequest) event.record.id = number_;
  event.record.event = raw(type);
  event.record.status = status;
  queue_->push(event);
}

void Identifier::post_failure(CmEventType type, const Error& error) {
  stack_.default_port().hca().explain("rdma_cm: " + error.message, queue_->client().pid);
  post(type, -error.code);
}

Failure Identifier::out_of_turn(std::string_view needed) const {
  if (state_ == State::kRemoved) return fail(ENODEV, "the identifier's device has failed");
  return fail(EINVAL, "this needs an identifier that {}", needed);
}

void Identifier::note_reported(const CmEvent& event) {
  ++events_reported_;
  if (event.is_request()) ++backlog_;
  if (event.membership != 0) ++memberships_.at(event.membership).events_reported;
}

void Identifier::migrate_to(CmEventQueue& queue) {
  CmEventQueue& old = *std::exchange(queue_, &queue);
  for (const CmEvent& event :
       old.extract([this](const CmEvent& e) { return e.owner == number_; })) {
    queue.push(event);
    if (!event.is_request()) continue;
    if (const auto request = stack_.find(event.record.id, old)) (*request)->migrate_to(queue);
  }
}

void Identifier::device_removed() {
  state_ = State::kRemoved;
  question_.reset();
  qkey_queries_.clear();
  connection_.reset();
  inquiry_.reset();
  post(CmEventType::kDeviceRemoval);
}

Result<> Identifier::set_option(u32 level, u32 name, ConstBytes value) {
  if (level == RDMA_OPTION_IB && name == RDMA_OPTION_IB_PATH) return set_path(value);
  if (level != RDMA_OPTION_ID)
    return fail(ENOSYS, "there is no option {} at level {}", name, level);
  switch (name) {
    case RDMA_OPTION_ID_TOS:
      type_of_service_ = TRY(option_value<u8>(value));
      return {};
    case RDMA_OPTION_ID_REUSEADDR: {
      const bool reusable = TRY(option_value<int>(value)) != 0;
      if (reusable ? state_ == State::kListening : state_ != State::kIdle) {
        return out_of_turn(reusable ? "is not listening" : "is not bound");
      }
      binding_.reusable = reusable;
      return {};
    }
    case RDMA_OPTION_ID_AFONLY:
      if (state_ != State::kIdle && state_ != State::kBound) return out_of_turn("is at most bound");
      one_family_ = binding_.one_family = TRY(option_value<int>(value)) != 0;
      return {};
    case RDMA_OPTION_ID_ACK_TIMEOUT:
      if (qp_type_ != IBV_QPT_RC && qp_type_ != IBV_QPT_XRC_SEND) return out_of_turn("is reliable");
      ack_timeout_ = TRY(option_value<u8>(value));
      return {};
    default:
      return fail(ENOSYS, "there is no option {} at level {}", name, level);
  }
}

}  // namespace uhca::daemon
