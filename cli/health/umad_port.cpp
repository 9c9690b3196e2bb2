#include "cli/health/umad_port.h"

// libibumad has a structure of the same name.
#define ib_user_mad kernel_ib_user_mad
#include <rdma/ib_user_mad.h>
#undef ib_user_mad

#include <cstring>

#include "base/byte_order.h"

namespace uhca::cli {
namespace {

// The daemon writes the high half of a transaction id, and we know our requests by the low half.
using RequestNumber = Field<96, 32>;

class UmadPort final : public mad::Port {
 public:
  explicit UmadPort(ipc::Channel channel) : channel_(std::move(channel)) {}

  Result<> start(EventLoop& loop) {
    watch_ = TRY(loop.watch(channel_.fd(), EPOLLIN, [this](u32 /*events*/) { receive(); }));
    return {};
  }

  Result<std::unique_ptr<mad::Agent>> register_agent(const mad::Registration& registration,
                                                     mad::Receiver /*receiver*/) override {
    if (registration.management_class != 0 || !pending_.empty())
      return fail(ENOTSUP, "this port takes only agents that make requests, before the first one");
    const ib_user_mad_reg_req2 wanted{.qpn = raw(registration.qp)};
    const ipc::Answer answer = TRY(channel_.call(
        ipc::Op::kUmadControl, bytes_of(u32{IB_USER_MAD_REGISTER_AGENT2}), bytes_of(wanted)));
    return std::make_unique<UmadAgent>(*this, TRY(answer.as<u32>()));
  }

 private:
  class UmadAgent final : public mad::Agent {
   public:
    UmadAgent(UmadPort& port, u32 id) : port_(port), id_(id) {}
    ~UmadAgent() override {
      std::erase_if(port_.pending_, [this](const auto& each) { return each.second.agent == id_; });
    }

    u32 id() const override { return id_; }
    u64 new_transaction_id() override { return ++port_.last_request_; }

    Result<mad::SendId> send(mad::Message message, mad::Patience patience,
                             mad::Completion done) override {
      const mad::Address& to = message.address;
      const ib_user_mad_hdr header{.id = id_,
                                   .timeout_ms = static_cast<u32>(patience.timeout / 1ms),
                                   .retries = patience.retries,
                                   .qpn = big_endian(raw(to.qp)),
                                   .lid = big_endian(raw(to.lid)),
                                   .sl = to.sl,
                                   .pkey_index = to.pkey_index};
      const ipc::Outgoing record{
          {ipc::Op::kUmadWrite, ipc::kNoReply}, bytes_of(header), message.bytes};
      errno = ipc::send_within(port_.channel_.fd(), record, ipc::kReplyTimeoutMs);
      if (errno != 0) return fail_errno("cannot hand a MAD to the daemon");
      const u32 number = RequestNumber::get(message.bytes);
      port_.pending_[number] = {id_, std::move(done)};
      return mad::SendId{number};
    }

    void cancel(mad::SendId send) override { port_.pending_.erase(raw(send)); }
    // A umad file has no way to change a request's time-out.
    void set_timeout(mad::SendId /*send*/, Duration /*timeout*/) override {}

   private:
    UmadPort& port_;
    u32 id_;
  };

  struct Pending {
    u32 agent = 0;
    mad::Completion done;
  };

  void receive() {
    const Result<ipc::Answer> record = channel_.receive();
    if (!record) {
      watch_.cancel();
      while (!pending_.empty()) complete(pending_.begin()->first, Failure(record.error()));
      return;
    }
    if (record->op != ipc::Op::kUmadRecord || record->body.size() < sizeof(ib_user_mad_hdr)) return;
    const auto status = static_cast<int>(from_bytes<ib_user_mad_hdr>(record->body).status);
    const ConstBytes bytes = ConstBytes(record->body).subspan(sizeof(ib_user_mad_hdr));
    const u32 number = RequestNumber::get(bytes);
    if (status == 0) return complete(number, mad::Message{copy_of(bytes)});
    complete(number, fail(status, "the port cannot send a MAD: {}",
                          status == EPERM ? "a virtual function has no QP0, so use the physical one"
                                          : std::strerror(status)));
  }

  void complete(u32 number, Result<mad::Message> outcome) {
    const auto request = pending_.extract(number);
    if (request && request.mapped().done) request.mapped().done(std::move(outcome));
  }

  ipc::Channel channel_;
  EventLoop::Handle watch_;
  std::map<u32, Pending> pending_;
  u32 last_request_ = 0;
};

}  // namespace

Result<std::unique_ptr<mad::Port>> open_umad_port(EventLoop& loop, ipc::Channel channel,
                                                  ipc::DeviceAddress address) {
  TRY(channel.call(ipc::Op::kOpenUmad, bytes_of(address)));
  auto port = std::make_unique<UmadPort>(std::move(channel));
  TRY(port->start(loop));
  return port;
}

}  // namespace uhca::cli
