#include "daemon/netlink/netlink_session.h"

#include "daemon/netlink/commands.h"

namespace uhca::daemon {
namespace {

class NetlinkSession final : public Session {
 public:
  NetlinkSession(Fabric& fabric, Node& node, Connection& connection)
      : fabric_(fabric), node_(node), connection_(connection) {}

  Result<> handle(Request& request) override {
    if (request.op() != ipc::Op::kNetlinkSend) return Session::handle(request);
    const u32 port_id = TRY(request.read<u32>());
    ConstBytes datagram = request.rest();
    if (datagram.size() > ipc::kMaxNetlinkBytes) return fail(EMSGSIZE, "the datagram is too long");
    if (queries_.size() >= kMaxWaitingQueries) return fail(ENOBUFS, "too many answers are unread");
    while (!datagram.empty()) queries_.push_back(netlink::Query::take(datagram, port_id));
    proceed();
    return {};
  }

  void writable() override { proceed(); }

 private:
  static constexpr size_t kMaxWaitingQueries = 256;

  // Does one turn's work, unless the program has yet to make room for the last turn's messages.
  void proceed() {
    if (!flush() || queries_.empty()) return;
    const netlink::Query& query = queries_.front();
    const Result<bool> complete = advance(query);
    if (!complete || *complete) {
      if (complete && query.is_dump()) {
        unsent_.push_back(netlink::Message::end_of_dump(query));
      } else if (!complete || (query.header().nlmsg_flags & NLM_F_ACK) != 0) {
        unsent_.push_back(
            netlink::Message::acknowledgement(query, complete ? 0 : complete.error().code));
      }
      answer_ = nullptr;
      queries_.pop_front();
    }
    if (flush() && !queries_.empty())
      next_turn_ = fabric_.loop().after(Duration::zero(), [this] { proceed(); });
  }

  Result<bool> advance(const netlink::Query& query) {
    if (!answer_) answer_ = TRY(netlink::start_answer(fabric_.server(), node_, query));
    return answer_(unsent_);
  }

  // Returns whether all has been sent.
  bool flush() {
    auto next = unsent_.begin();
    for (; next != unsent_.end(); ++next) {
      const ConstBytes bytes = next->bytes();
      if (send(connection_.fd(), bytes.data(), bytes.size(), MSG_DONTWAIT | MSG_NOSIGNAL) >= 0)
        continue;
      if (errno == EAGAIN) {
        connection_.await_room();
      } else {
        connection_.close();
      }
      break;
    }
    unsent_.erase(unsent_.begin(), next);
    return unsent_.empty();
  }

  Fabric& fabric_;
  Node& node_;
  Connection& connection_;
  std::deque<netlink::Query> queries_;
  netlink::Answer answer_;  // It answers the first query, once that has had a turn.
  std::vector<netlink::Message> unsent_;
  EventLoop::Handle next_turn_;
};

}  // namespace

Result<> open_netlink(Fabric& fabric, Node& node, Request& request) {
  request.connection().adopt(std::make_unique<NetlinkSession>(fabric, node, request.connection()));
  return {};
}

}  // namespace uhca::daemon
