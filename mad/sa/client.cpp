#include "mad/sa/client.h"

#include <arpa/inet.h>
#include <infiniband/umad_sa.h>
#include <infiniband/umad_sa_mcm.h>

#include <algorithm>

#include "ib/subnet.h"

namespace uhca::mad::sa {
namespace {

// The SA drops questions during its first sweep, so several short tries beat one long one.
constexpr Duration kPathTry = 250ms;
constexpr Patience kGroupPatience{500ms, 19};

constexpr u64 kMemberIdentity =
    UMAD_SA_MCM_COMP_MASK_MGID | UMAD_SA_MCM_COMP_MASK_PORT_GID | UMAD_SA_MCM_COMP_MASK_JOIN_STATE;
constexpr u64 kGroupDefinition = UMAD_SA_MCM_COMP_MASK_QKEY | UMAD_SA_MCM_COMP_MASK_PKEY |
                                 UMAD_SA_MCM_COMP_MASK_SL | UMAD_SA_MCM_COMP_MASK_FLOW_LABEL |
                                 UMAD_SA_MCM_COMP_MASK_TCLASS;
constexpr u64 kGroupLimits = UMAD_SA_MCM_COMP_MASK_MTU_SEL | UMAD_SA_MCM_COMP_MASK_MTU |
                             UMAD_SA_MCM_COMP_MASK_RATE_SEL | UMAD_SA_MCM_COMP_MASK_RATE |
                             UMAD_SA_MCM_COMP_MASK_HOP_LIMIT;

Gid administrator_gid(const PortView& view) {
  Gid gid{};
  store_be<u64>(gid.data(), view.subnet_prefix());
  store_be<u64>(&gid[8], ib::kAdministratorGuid);
  return gid;
}

// `absent` is the error's code if the administrator has no such record.
template <class Record>
Result<Record> record_in(const Result<Message>& response, std::string_view subject,
                         int absent = EINVAL) {
  if (!response) {
    return fail(response.error().code, "the subnet administrator did not answer about {}", subject);
  }
  const u32 status = ib::MadHeader::Status::get(response->bytes);
  if (status == UMAD_SA_STATUS_NO_RECORDS << 8) {
    return fail(absent, "the subnet administrator has no record of {}", subject);
  }
  if (status != 0) {
    return fail(EINVAL, "the subnet administrator refused {} with status {:#06x}", subject, status);
  }
  return Record::decode(SaMad::Data::of(response->bytes));
}

}  // namespace

struct Client::Question {
  explicit Question(Agent& agent) : agent(agent) {}
  Question(const Question&) = delete;
  ~Question() {
    if (send) agent.cancel(*send);
  }

  Agent& agent;
  std::optional<SendId> send;
};

struct Client::Membership : Question {
  explicit Membership(Client& client) : Question(*client.agent_), client(client) {}
  Membership(const Membership&) = delete;
  ~Membership() {
    if (counted) client.leave(*counted);
  }

  Client& client;
  std::optional<Member> counted;
  ObserverToken on_loss;
};

Result<std::unique_ptr<Client>> Client::create(Port& port, const PortView& view) {
  auto agent = TRY(port.register_agent({}, [](const Message&) {}));
  return std::unique_ptr<Client>(new Client(std::move(agent), view));
}

template <class Record>
Result<SendId> Client::ask(u8 method, u16 attribute, u64 components, const Record& record,
                           Patience patience, Completion done) {
  if (!view_.active || view_.sm_lid == Lid{}) {
    return fail(EAGAIN, "the port is not active: is a subnet manager running?");
  }
  Message message{.bytes = std::vector<u8>(ib::kMadBytes),
                  .address = {.lid = view_.sm_lid,
                              .sl = view_.sm_sl,
                              .pkey_index = view_.pkey_index(ib::kDefaultPkey).value_or(0)}};
  if (view_.requires_grh) message.address.global = {.gid = administrator_gid(view_)};
  ib::start_mad(message.bytes, UMAD_CLASS_SUBN_ADM, UMAD_SA_CLASS_VERSION, method, attribute,
                agent_->new_transaction_id());
  SaMad::ComponentMask::set(message.bytes, components);
  record.encode(SaMad::Data::of(message.bytes));
  return agent_->send(std::move(message), patience, std::move(done));
}

Result<ObserverToken> Client::find_path(const Path& wanted, Duration timeout, PathCallback done) {
  const u64 components = Path::kServiceId | Path::kDgid | Path::kSgid | Path::kReversible |
                         Path::kPathCount | (wanted.pkey != 0 ? Path::kPkey : 0) |
                         (wanted.qos_class ? Path::kQosClass : Path::kTrafficClass);
  const Patience patience{kPathTry, static_cast<u32>(std::max(timeout / kPathTry, 1L) - 1)};
  auto question = std::make_shared<Question>(*agent_);
  question->send =
      TRY(ask(UMAD_METHOD_GET, UMAD_SA_ATTR_PATH_REC, components, wanted, patience,
              [done = std::move(done), dgid = wanted.dgid](const Result<Message>& response) {
                done(record_in<Path>(response, "a path to " + to_string(dgid)));
              }));
  return question;
}

Result<ObserverToken> Client::find_group(const Gid& mgid, GroupCallback done) {
  auto question = std::make_shared<Question>(*agent_);
  question->send = TRY(ask(
      UMAD_METHOD_GET, UMAD_SA_ATTR_MCMEMBER_REC, UMAD_SA_MCM_COMP_MASK_MGID, Member{.mgid = mgid},
      kGroupPatience, [done = std::move(done), mgid](const Result<Message>& response) {
        done(record_in<Member>(response, "the group " + to_string(mgid), ENOENT));
      }));
  return question;
}

Result<ObserverToken> Client::join(const Member& wanted, GroupCallback done) {
  auto membership = std::make_shared<Membership>(*this);
  const auto answered = [this, self = membership.get(), done = std::move(done),
                         mgid = wanted.mgid](const Result<Message>& response) {
    const auto member = record_in<Member>(response, "the group " + to_string(mgid));
    if (member) {
      if (!self->counted) count_in(*self, *member);
      watch(*self, member->pkey, done);
    }
    done(member);
  };
  const u64 components = kMemberIdentity | kGroupDefinition | (wanted.mtu != 0 ? kGroupLimits : 0);
  membership->send = TRY(ask(UMAD_METHOD_SET, UMAD_SA_ATTR_MCMEMBER_REC, components, wanted,
                             kGroupPatience, answered));
  // Counted from now, so that another program's leaving cannot undo a join that is on its way.
  if (wanted.mgid != Gid{}) count_in(*membership, wanted);
  return membership;
}

void Client::watch(Membership& membership, u16 pkey, GroupCallback done) {
  membership.on_loss = upheavals_.add([this, &membership, pkey, index = view_.pkey_index(pkey),
                                       done = std::move(done)](Upheaval upheaval) {
    if (upheaval == Upheaval::kNewPkeys && view_.pkey_index(pkey) == index) return;
    membership.on_loss.reset();
    done(upheaval == Upheaval::kNewPkeys
             ? fail(ENETRESET, "the subnet manager has moved the group's P_Key {:#06x}", pkey)
             : fail(ENETRESET, "the subnet manager has dropped the port's multicast groups"));
  });
}

void Client::count_in(Membership& membership, const Member& member) {
  membership.counted = member;
  const GroupAndState key{member.mgid, member.join_state};
  ++member_counts_[key];
  leaves_.erase(key);  // A repeat of an earlier leave would undo this join.
}

void Client::leave(const Member& member) {
  const GroupAndState key{member.mgid, member.join_state};
  const auto count = member_counts_.find(key);
  if (--count->second > 0) return;
  member_counts_.erase(count);
  const auto send =
      ask(UMAD_SA_METHOD_DELETE, UMAD_SA_ATTR_MCMEMBER_REC, kMemberIdentity, member, kGroupPatience,
          [this, key](const Result<Message>&) { leaves_.erase(key); });
  if (!send) return;
  auto question = std::make_shared<Question>(*agent_);
  question->send = *send;
  leaves_[key] = std::move(question);
}

}  // namespace uhca::mad::sa
