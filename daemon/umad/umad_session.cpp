// A UmadSession is an open /dev/infiniband/umadN. The shim passes on the program's writes and
// ioctls unchanged, and each message that we send back is one record for the program to read.

// libibumad has a structure of the same name.
#define ib_user_mad kernel_ib_user_mad
#include <rdma/ib_user_mad.h>
#undef ib_user_mad

#include <algorithm>

#include "base/byte_order.h"
#include "daemon/umad/umad.h"
#include "ipc/management_messages.h"

namespace uhca::daemon {
namespace {

// Linux lets this many MADs wait to be read.
constexpr size_t kMostUnreadMads = 200'000;

mad::Address address_in(const ib_user_mad_hdr& header) {
  mad::Address address{.lid = Lid{big_endian(header.lid)},
                       .qp = QpNumber{big_endian(header.qpn) & 0xff'ffff},
                       .sl = static_cast<u8>(header.sl & 0xf),
                       .path_bits = static_cast<u8>(header.path_bits & 0x7f),
                       .pkey_index = header.pkey_index};
  if (header.grh_present != 0) {
    address.global = {std::to_array(header.gid), big_endian(header.flow_label), header.gid_index,
                      header.hop_limit, header.traffic_class};
  }
  return address;
}

ib_user_mad_hdr header_for(u32 agent, const mad::Address& from) {
  ib_user_mad_hdr header{.id = agent,
                         .qpn = big_endian(raw(from.qp)),
                         .lid = big_endian(raw(from.lid)),
                         .sl = from.sl,
                         .path_bits = from.path_bits,
                         .pkey_index = from.pkey_index};
  if (from.global) {
    header.grh_present = 1;
    header.gid_index = from.global->gid_index;
    header.hop_limit = from.global->hop_limit;
    header.traffic_class = from.global->traffic_class;
    header.flow_label = big_endian(from.global->flow_label);
    std::ranges::copy(from.global->gid, header.gid);
  }
  return header;
}

ib_user_mad_reg_req2 in_second_form(const ib_user_mad_reg_req& old) {
  ib_user_mad_reg_req2 wanted{.qpn = old.qpn,
                              .mgmt_class = old.mgmt_class,
                              .mgmt_class_version = old.mgmt_class_version,
                              .oui = Field<0, 24>::get(old.oui),
                              .rmpp_version = old.rmpp_version};
  static_assert(sizeof wanted.method_mask == sizeof old.method_mask);
  std::memcpy(wanted.method_mask, old.method_mask, sizeof wanted.method_mask);
  return wanted;
}

class UmadSession final : public Session {
 public:
  UmadSession(Connection& connection, device::HcaPort port)
      : connection_(connection),
        hca_(*port.hca),
        port_(hca_.management().port(port.number)),
        watching_(hca_.events().add([&connection](u8 /*port*/, ibv_event_type event) {
          if (event == IBV_EVENT_DEVICE_FATAL) connection.close();
        })) {}

  Result<> handle(Request& request) override {
    if (request.op() == ipc::Op::kUmadWrite) return write(request.rest());
    if (request.op() != ipc::Op::kUmadControl) return Session::handle(request);
    auto outcome = control(request);
    if (!outcome) hca_.explain("umad: " + outcome.error().message, connection_.peer().pid);
    return outcome;
  }

 private:
  Result<> control(Request& request) {
    switch (TRY(request.read<u32>())) {
      case IB_USER_MAD_REGISTER_AGENT:
        return register_agent(in_second_form(TRY(request.read<ib_user_mad_reg_req>())), request);
      case IB_USER_MAD_REGISTER_AGENT2:
        if (!used_) header_bytes_ = sizeof(ib_user_mad_hdr);
        return register_agent(TRY(request.read<ib_user_mad_reg_req2>()), request);
      case IB_USER_MAD_UNREGISTER_AGENT: {
        const u32 id = TRY(request.read<u32>());
        TRY(agent(id));
        agents_[id].reset();
        return {};
      }
      case IB_USER_MAD_ENABLE_PKEY:
        if (used_) return fail(EINVAL, "P_Key indexes must be enabled before the first agent");
        header_bytes_ = sizeof(ib_user_mad_hdr);
        return {};
      default:
        return fail(ENOTTY, "unknown ioctl");
    }
  }

  Result<> register_agent(const ib_user_mad_reg_req2& wanted, Request& request) {
    if (wanted.rmpp_version > UMAD_RMPP_VERSION || wanted.oui > 0xff'ffff) {
      return fail(EINVAL, "an agent has an RMPP version of 0 or 1, and an OUI of 24 bits");
    }
    u32 id = 0;
    while (id < agents_.size() && agents_[id] != nullptr) ++id;
    if (id == agents_.size()) return fail(ENOMEM, "a file has at most {} agents", agents_.size());

    mad::Registration registration{.qp = QpNumber{wanted.qpn},
                                   .management_class = wanted.mgmt_class,
                                   .class_version = wanted.mgmt_class_version,
                                   .methods = wanted.method_mask[1],
                                   .oui = wanted.oui};
    registration.methods = registration.methods << 64 | std::bitset<128>(wanted.method_mask[0]);
    if (wanted.rmpp_version != 0) registration.rmpp = mad::Rmpp::kManaged;
    if ((wanted.flags & IB_USER_MAD_USER_RMPP) != 0) registration.rmpp = mad::Rmpp::kRaw;
    agents_[id] = TRY(port_.register_agent(
        registration, [this, id](const mad::Message& message) { queue_received(id, message); }));
    used_ = true;
    return request.answer(id);
  }

  Result<mad::Agent*> agent(u32 id) const {
    if (id >= agents_.size() || agents_[id] == nullptr) return fail(EINVAL, "no agent {}", id);
    return agents_[id].get();
  }

  // The program's write() has returned already, so we report a refusal as a failed send's record.
  Result<> write(ConstBytes record) {
    const size_t header_end = std::min(record.size(), header_bytes_);
    const auto header = from_bytes<ib_user_mad_hdr>(record.first(header_end));
    const ConstBytes body = record.subspan(header_end);
    if (const auto sent = send(header, body); !sent) {
      hca_.explain("umad_send: " + sent.error().message, connection_.peer().pid);
      queue_failed(header, from_bytes<MadStart>(body), sent.error());
    }
    return {};
  }

  using MadStart = std::array<u8, ib::MadHeader::kBytes>;

  Result<> send(const ib_user_mad_hdr& header, ConstBytes body) {
    mad::Agent* sender = TRY(agent(header.id));
    mad::Message message{copy_of(body), address_in(header)};
    if (!ib::is_response(body)) ib::MadHeader::AgentId::set(message.bytes, sender->id());
    auto done = [this, header,
                 start = from_bytes<MadStart>(message.bytes)](const Result<mad::Message>& outcome) {
      // As in Linux, the only failure that the program hears of is a time-out.
      if (!outcome && outcome.error().code == ETIMEDOUT)
        queue_failed(header, start, outcome.error());
      if (outcome && !outcome->bytes.empty()) queue_received(header.id, *outcome);
    };
    const mad::Patience patience{std::chrono::milliseconds(header.timeout_ms), header.retries};
    TRY(sender->send(std::move(message), patience, done));
    return {};
  }

  void queue_received(u32 id, const mad::Message& message) {
    if (connection_.backlog() >= kMostUnreadMads) return;
    ib_user_mad_hdr header = header_for(id, message.address);
    header.length = header_bytes_ + message.bytes.size();
    queue(header, message.bytes);
  }

  void queue_failed(ib_user_mad_hdr header, const MadStart& start, const Error& error) {
    header.status = error.code;
    queue(header, start);
  }

  void queue(const ib_user_mad_hdr& header, ConstBytes mad) {
    if (header_bytes_ + mad.size() > sizeof header + ib::kMadBytes)
      connection_.send({{ipc::Op::kUmadLongRecordNext}});
    connection_.send({{ipc::Op::kUmadRecord}, bytes_of(header).first(header_bytes_), mad});
  }

  Connection& connection_;
  device::Hca& hca_;
  mad::Port& port_;
  ObserverToken watching_;
  size_t header_bytes_ = sizeof(ib_user_mad_hdr_old);
  bool used_ = false;
  std::array<std::unique_ptr<mad::Agent>, ipc::kUmadAgents> agents_;
};

}  // namespace

Result<> open_umad(device::HcaPort port, Request& request) {
  TRY(port.hca->device().health());
  request.connection().adopt(std::make_unique<UmadSession>(request.connection(), port));
  return {};
}

}  // namespace uhca::daemon
