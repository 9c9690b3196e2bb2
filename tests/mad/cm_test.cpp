// Two connection managers on a wire that the test carries each message across, or does not.
#include <gtest/gtest.h>
#include <infiniband/umad_cm.h>

#include <deque>

#include "mad/cm/manager.h"

namespace uhca::mad::cm {
namespace {

using State = Connection::State;
using Kind = Event::Kind;

constexpr Timing kBrisk{.response_timeout = 8, .service_timeout = 20, .retries = 2};

class End final : public Port {
 public:
  End(EventLoop& loop, u8 number)
      : view{.node_guid = Guid{number},
             .lid = Lid{number},
             .gids = {Gid{number}},
             .pkeys = {0xffff}} {
    manager = *Manager::create(loop, *this, view,
                               {[this](Connection::Handle request) { hold(std::move(request)); },
                                [this](auto asked) { inquiries.push_back(std::move(asked)); }},
                               kBrisk);
  }

  Result<std::unique_ptr<Agent>> register_agent(const Registration&, Receiver callback) override {
    receiver = std::move(callback);
    return std::make_unique<Outbox>(sent);
  }

  Connection& hold(Connection::Handle handle) {
    handle->listen([this](const Event& event) { events.push_back(event); });
    return *held.emplace_back(std::move(handle));
  }

  PortView view;
  std::deque<Message> sent;
  Receiver receiver;
  std::unique_ptr<Manager> manager;
  std::vector<Event> events;
  std::vector<Connection::Handle> held;
  std::vector<std::unique_ptr<Inquiry>> inquiries;

 private:
  struct Outbox final : Agent {
    explicit Outbox(std::deque<Message>& sent) : sent(sent) {}
    u32 id() const override { return 1; }
    u64 new_transaction_id() override { return ++transactions; }
    Result<SendId> send(Message message, Patience, Completion) override {
      sent.push_back(std::move(message));
      return SendId{};
    }
    void cancel(SendId) override {}
    void set_timeout(SendId, Duration) override {}

    std::deque<Message>& sent;
    u64 transactions = 0;
  };
};

class Cm : public testing::Test {
 protected:
  template <class Condition>
  void run_until(Condition condition) {
    const auto deadline = Clock::now() + std::chrono::seconds(10);
    while (!condition() && Clock::now() < deadline) loop->run_once(std::chrono::milliseconds(1));
    ASSERT_TRUE(condition());
  }

  Message take(End& from, u32 attribute) {
    run_until([&] { return !from.sent.empty(); });
    if (from.sent.empty()) return {};
    Message message = std::move(from.sent.front());
    from.sent.pop_front();
    EXPECT_EQ(ib::MadHeader::Attribute::get(message.bytes), attribute);
    return message;
  }

  Message carry(End& from, u32 attribute) {
    const Message message = take(from, attribute);
    (&from == &client ? server : client).receiver(message);
    return message;
  }

  Connection& connect(u32 qp = 0x11, Service service = Service::kRc) {
    const Offer offer{.qp = QpNumber{qp},
                      .first_psn = 0x123456,
                      .responder_resources = 4,
                      .initiator_depth = 8,
                      .retry_count = 6,
                      .private_data = {'h', 'i'}};
    return client.hold(*client.manager->connect(path, service, offer));
  }

  void reply() {
    carry(client, UMAD_CM_ATTR_REQ);
    ASSERT_TRUE(server.held.back()->accept(
        {.qp = QpNumber{0x22}, .responder_resources = 2, .initiator_depth = 1}));
  }

  Connection& establish(Service service = Service::kRc) {
    Connection& active = connect(0x11, service);
    reply();
    carry(server, UMAD_CM_ATTR_REP);
    EXPECT_TRUE(active.confirm());
    carry(client, UMAD_CM_ATTR_RTU);
    return active;
  }

  sa::Path path{.service_id = 0x1061234,
                .dgid = {2},
                .sgid = {1},
                .dlid = Lid{2},
                .slid = Lid{1},
                .pkey = 0xffff,
                .sl = 3,
                .mtu = 4,
                .packet_life = 5};
  std::unique_ptr<EventLoop> loop = *EventLoop::create();
  End client{*loop, 1};
  End server{*loop, 2};
};

TEST_F(Cm, AgreesOnBothEndsParameters) {
  const Connection& active = establish();
  const Connection& passive = *server.held[0];
  EXPECT_EQ(server.events.at(0).kind, Kind::kEstablished);
  EXPECT_EQ(passive.remote().qp, QpNumber{0x11});
  EXPECT_EQ(passive.remote().first_psn, 0x123456U);
  EXPECT_EQ(passive.remote().retry_count, 6);
  EXPECT_EQ(passive.remote().private_data.at(1), 'i');
  sa::Path back = path;
  std::swap(back.dgid, back.sgid);
  std::swap(back.dlid, back.slid);
  EXPECT_EQ(passive.path(), back);
  EXPECT_EQ(active.remote().qp, QpNumber{0x22});
  EXPECT_EQ(active.initiator_depth(), 2);
  EXPECT_EQ(active.responder_resources(), 1);
}

TEST_F(Cm, AHopLimitOfOneNeedsAGrhButStaysInTheSubnet) {
  path.hop_limit = 1;
  connect();
  const Message req = take(client, UMAD_CM_ATTR_REQ);
  ASSERT_TRUE(req.address.global);
  EXPECT_EQ(req.address.global->gid, path.dgid);
  EXPECT_EQ(Req::SubnetLocal::get(req.bytes), 1U);
  EXPECT_EQ(Req::LocalLid::get(req.bytes), 1U);

  const auto token = client.manager->lookups().ask(path, {}, [](const auto&) {});
  EXPECT_TRUE(take(client, UMAD_CM_ATTR_SIDR_REQ).address.global);
}

TEST_F(Cm, ThePassiveEndUsesAGrhOnlyIfTheRequestCameWithOne) {
  connect(0x11);
  Message req = take(client, UMAD_CM_ATTR_REQ);
  req.address.global = {.gid = path.sgid, .hop_limit = 0xff};
  server.receiver(req);
  EXPECT_EQ(server.held.at(0)->path().hop_limit, 0xff);

  connect(0x12);
  req = take(client, UMAD_CM_ATTR_REQ);
  Req::HopLimit::set(req.bytes, 1);
  server.receiver(req);
  EXPECT_EQ(server.held.at(1)->path().hop_limit, 0);
}

TEST_F(Cm, ARoutedRequestGetsItsLidsFromThePacketUnlessItNamesThem) {
  path.hop_limit = 2;
  for (const bool named : {false, true}) {
    connect(0x11 + named);
    Message req = take(client, UMAD_CM_ATTR_REQ);
    EXPECT_EQ(Lid(Req::LocalLid::get(req.bytes)), ib::kPermissiveLid);
    if (named) Req::LocalLid::set(req.bytes, 70);
    req.address.lid = Lid{9};
    req.address.sl = 5;
    server.receiver(req);
    const sa::Path& back = server.held.at(named)->path();
    EXPECT_EQ(raw(back.dlid), named ? 70 : 9);
    EXPECT_EQ(back.sl, named ? path.sl : 5);
    EXPECT_EQ(back.slid, server.view.lid);
  }
}

TEST_F(Cm, LookupsFromTwoPortsWithOneLidAreBothHeard) {
  End neighbor{*loop, 1};
  for (End* asker : {&client, &neighbor}) {
    const auto token = asker->manager->lookups().ask(path, {}, [](const auto&) {});
    server.receiver(take(*asker, UMAD_CM_ATTR_SIDR_REQ));
  }
  EXPECT_EQ(server.inquiries.size(), 2U);
}

TEST_F(Cm, RepliesToQp1WhicheverQpSentTheRequest) {
  connect();
  Message req = take(client, UMAD_CM_ATTR_REQ);
  req.address.qp = QpNumber{0x48};
  server.receiver(req);
  ASSERT_TRUE(server.held.at(0)->accept({}));
  EXPECT_EQ(take(server, UMAD_CM_ATTR_REP).address.qp, ib::kGsiQp);
}

// Timers fire in the order of their deadlines, so the load on the machine does not matter.
TEST_F(Cm, AllowsForThePacketLifetimeBeforeItRepeatsARequest) {
  path.packet_life = 30;
  connect();
  bool later = false;
  const auto timer = loop->after(2 * time_of(kBrisk.response_timeout), [&] { later = true; });
  run_until([&] { return later; });
  EXPECT_EQ(client.sent.size(), 1U);
}

TEST_F(Cm, AnXrcTargetStaysConnectedWhenItsUserLeaves) {
  establish(Service::kXrc);
  server.held.clear();
  EXPECT_TRUE(server.sent.empty());
  run_until([&] { return server.manager->connection_count() == 0; });
  client.held.clear();
  carry(client, UMAD_CM_ATTR_DREQ);
  take(server, UMAD_CM_ATTR_DREP);
}

TEST_F(Cm, RepeatsARequestAndThenGivesUp) {
  connect();
  const Message first = take(client, UMAD_CM_ATTR_REQ);
  for (int i = 0; i < kBrisk.retries; ++i)
    EXPECT_EQ(take(client, UMAD_CM_ATTR_REQ).bytes, first.bytes);
  server.receiver(first);
  carry(client, UMAD_CM_ATTR_REJ);
  EXPECT_EQ(client.events.at(0).kind, Kind::kUnreachable);
  EXPECT_EQ(server.events.at(0).reason, Reason::kTimeout);
  EXPECT_FALSE(server.held[0]->accept({}));
}

TEST_F(Cm, AsksForTimeWhileItsUserThinks) {
  connect();
  carry(client, UMAD_CM_ATTR_REQ);
  carry(client, UMAD_CM_ATTR_REQ);
  EXPECT_EQ(server.held.size(), 1U);
  carry(server, UMAD_CM_ATTR_MRA);
  client.sent.clear();
  const auto until = Clock::now() + 10 * time_of(kBrisk.response_timeout);
  run_until([&] { return Clock::now() > until; });
  EXPECT_TRUE(client.sent.empty());
  EXPECT_TRUE(client.events.empty());
}

TEST_F(Cm, SurvivesALostReplyAndALostRtu) {
  Connection& active = connect();
  reply();
  take(server, UMAD_CM_ATTR_REP);
  const Message rep = carry(server, UMAD_CM_ATTR_REP);
  ASSERT_TRUE(active.confirm());
  client.sent.clear();
  client.receiver(rep);
  carry(client, UMAD_CM_ATTR_RTU);
  EXPECT_EQ(client.events.size(), 1U);
  EXPECT_EQ(server.held[0]->state(), State::kEstablished);
}

TEST_F(Cm, RejectsWithPrivateData) {
  connect();
  carry(client, UMAD_CM_ATTR_REQ);
  EXPECT_FALSE(server.held[0]->reject(Reason::kConsumer, std::vector<u8>(149)));
  EXPECT_TRUE(server.held[0]->reject(Reason::kConsumer, std::vector<u8>(148, 7)));
  carry(server, UMAD_CM_ATTR_REJ);
  EXPECT_EQ(client.events.at(0).reason, Reason::kConsumer);
  EXPECT_EQ(client.events.at(0).private_data, std::vector<u8>(148, 7));
}

TEST_F(Cm, EndsAStaleConnection) {
  establish();
  connect();  // the same QP again
  carry(client, UMAD_CM_ATTR_REQ);
  carry(server, UMAD_CM_ATTR_DREQ);
  carry(server, UMAD_CM_ATTR_REJ);
  EXPECT_EQ(client.events.back().reason, Reason::kStaleConnection);
  EXPECT_EQ(server.held.size(), 1U);
}

TEST_F(Cm, AnswersARepeatedDreqInTimeWaitAndAfter) {
  establish().disconnect();
  const Message dreq = carry(client, UMAD_CM_ATTR_DREQ);
  EXPECT_TRUE(server.sent.empty());
  server.held[0]->disconnect();
  take(server, UMAD_CM_ATTR_DREP);
  server.receiver(dreq);
  carry(server, UMAD_CM_ATTR_DREP);
  EXPECT_EQ(client.held[0]->state(), State::kTimeWait);
  run_until([&] { return server.events.back().kind == Kind::kTimeWaitOver; });
  server.held.clear();
  run_until([&] { return server.manager->connection_count() == 0; });
  server.receiver(dreq);
  take(server, UMAD_CM_ATTR_DREP);
}

TEST_F(Cm, BothEndsMayDisconnectAtOnce) {
  establish().disconnect();
  server.held[0]->disconnect();
  carry(client, UMAD_CM_ATTR_DREQ);
  carry(server, UMAD_CM_ATTR_DREQ);
  for (const End* end : {&client, &server}) {
    EXPECT_EQ(end->events.back().kind, Kind::kDisconnected);
    EXPECT_EQ(end->held[0]->state(), State::kTimeWait);
  }
}

TEST_F(Cm, ForgetsAThousandAbandonedConnections) {
  for (int i = 0; i < 1000; ++i) {
    establish();
    client.held.clear();
    carry(client, UMAD_CM_ATTR_DREQ);
    server.held.clear();
    carry(server, UMAD_CM_ATTR_DREP);
  }
  run_until(
      [&] { return client.manager->connection_count() + server.manager->connection_count() == 0; });
}

// Each adapter has a second port, on a second rail.
class CmOnTwoRails : public Cm {
 protected:
  CmOnTwoRails() {
    client.manager->share_adapter_with(*client2.manager);
    server.manager->share_adapter_with(*server2.manager);
    other.sgid = {3};
    other.slid = Lid{3};
    other.dgid = {4};
    other.dlid = Lid{4};
    other.sl = 7;
    other.traffic_class = 9;
    other.rate = 16;
  }

  // A connection may send through the second port as it ends.
  void TearDown() override {
    client.held.clear();
    server.held.clear();
  }

  sa::Path other_from_server() const {
    sa::Path back = other;
    std::swap(back.dgid, back.sgid);
    std::swap(back.dlid, back.slid);
    return back;
  }

  Result<Connection::Handle> ask_with_both() {
    return client.manager->connect(path, Service::kRc, {.qp = QpNumber{0x11}}, other);
  }

  sa::Path other = path;
  End client2{*loop, 3};
  End server2{*loop, 4};
};

TEST_F(CmOnTwoRails, TheReqBringsAnAlternatePathThatMessagesTakeAfterAMigration) {
  Connection& active = client.hold(*ask_with_both());
  EXPECT_FALSE(active.migrate()) << "it is not established";
  reply();
  EXPECT_EQ(Rep::Failover::get(carry(server, UMAD_CM_ATTR_REP).bytes), 0U);
  ASSERT_TRUE(active.confirm());
  carry(client, UMAD_CM_ATTR_RTU);
  Connection& passive = *server.held.at(0);
  EXPECT_EQ(passive.alternate().value().path, other_from_server());
  EXPECT_EQ(active.alternate().value().path, other);

  ASSERT_TRUE(active.migrate());
  active.disconnect();
  const Message dreq = take(client2, UMAD_CM_ATTR_DREQ);
  EXPECT_EQ(dreq.address.lid, other.dlid);
  server2.receiver(dreq);
  passive.disconnect();
  client2.receiver(take(server2, UMAD_CM_ATTR_DREP));
  EXPECT_EQ(client.events.back().kind, Kind::kDisconnected);
  EXPECT_FALSE(client.events.back().timed_out);
}

TEST_F(CmOnTwoRails, AnAlternatePathThatFitsNoPortIsRefused) {
  other.mtu = 1;
  EXPECT_FALSE(ask_with_both());
  other.mtu = path.mtu;
  other.sgid = {9};
  EXPECT_FALSE(ask_with_both());
  other.sgid = {3};
  other.dgid = {9};
  client.hold(*ask_with_both());
  carry(client, UMAD_CM_ATTR_REQ);
  carry(server, UMAD_CM_ATTR_REJ);
  EXPECT_EQ(client.events.at(0).reason, Reason::kInvalidAlternateGid);
}

TEST_F(CmOnTwoRails, APeerMayAcceptTheConnectionWithoutItsAlternatePath) {
  const Connection& active = client.hold(*ask_with_both());
  reply();
  Message rep = take(server, UMAD_CM_ATTR_REP);
  Rep::Failover::set(rep.bytes, 1);
  client.receiver(rep);
  EXPECT_FALSE(active.alternate());
}

TEST_F(CmOnTwoRails, ALapLoadsAPathOnlyIfItsAprAgrees) {
  Connection& active = establish();
  Connection& passive = *server.held.at(0);
  EXPECT_FALSE(passive.answer_alternate(AlternateStatus::kLoaded));
  for (const AlternateStatus status : {AlternateStatus::kRejected, AlternateStatus::kLoaded}) {
    ASSERT_TRUE(active.propose_alternate(other));
    EXPECT_FALSE(active.propose_alternate(other));
    server.events.clear();
    server.receiver(carry(client, UMAD_CM_ATTR_LAP));
    ASSERT_EQ(server.events.size(), 1U);
    EXPECT_EQ(server.events[0].kind, Kind::kAlternateProposed);
    EXPECT_EQ(passive.alternate().value().path, other_from_server());
    ASSERT_TRUE(passive.answer_alternate(status));
    carry(server, UMAD_CM_ATTR_APR);
    EXPECT_EQ(client.events.back().kind, Kind::kAlternateAnswered);
    EXPECT_EQ(client.events.back().status, status);
    EXPECT_EQ(active.alternate().has_value(), status == AlternateStatus::kLoaded);
    EXPECT_EQ(passive.alternate().has_value(), status == AlternateStatus::kLoaded);
  }
}

TEST_F(CmOnTwoRails, ALapIsDroppedOnEthernet) {
  ASSERT_TRUE(establish().propose_alternate(other));
  server.view.roce_versions = {ib::RoceVersion::kV2};
  server.events.clear();
  carry(client, UMAD_CM_ATTR_LAP);
  EXPECT_TRUE(server.events.empty());
  EXPECT_FALSE(server.held.at(0)->alternate());
}

TEST_F(CmOnTwoRails, AnUnansweredLapLeavesTheConnectionAsItWas) {
  Connection& active = establish();
  ASSERT_TRUE(active.propose_alternate(other));
  run_until([&] { return client.events.back().kind == Kind::kAlternateAnswered; });
  EXPECT_TRUE(client.events.back().timed_out);
  EXPECT_EQ(client.sent.size(), 1U + kBrisk.retries);
  EXPECT_EQ(active.state(), State::kEstablished);
  EXPECT_FALSE(active.alternate());
}

TEST_F(Cm, LooksUpADatagramServiceOnce) {
  std::optional<Result<LookupAnswer>> answer;
  const auto token = client.manager->lookups().ask(path, {}, [&](auto given) { answer = given; });
  server.receiver(carry(client, UMAD_CM_ATTR_SIDR_REQ));
  ASSERT_EQ(server.inquiries.size(), 1U);
  EXPECT_EQ(server.inquiries[0]->service_id(), path.service_id);
  ASSERT_TRUE(server.inquiries[0]->answer({SidrStatus::kValid, QpNumber{0x33}, 0x44}));
  client.receiver(carry(server, UMAD_CM_ATTR_SIDR_REP));
  EXPECT_EQ(answer.value()->qp, QpNumber{0x33});
  EXPECT_EQ(answer.value()->qkey, 0x44U);
}

}  // namespace
}  // namespace uhca::mad::cm
