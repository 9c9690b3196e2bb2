// Two ports' MAD layers, joined by a cable that the test controls.
#include <gtest/gtest.h>

#include <deque>
#include <random>

#include "mad/port/dispatcher.h"
#include "mad/rmpp/receiver.h"
#include "mad/rmpp/sender.h"

namespace uhca::mad {
namespace {

using namespace std::chrono_literals;
using ib::MadHeader;

constexpr u8 kVendorClass = 0x32;
constexpr u32 kOui = 0x001405;

struct FakePort final : Transceiver {
  u8 port_number() const override { return 1; }
  bool has_qp0() const override { return smi; }
  void deliver_to(Sink to) override { sink = std::move(to); }
  Result<> send(QpNumber qp, const Address& /*to*/, const ib::MadBuffer& mad) override {
    sent.emplace_back(qp, mad);
    return {};
  }
  bool ask_firmware(Bytes mad, Lid /*requester*/) override {
    MadHeader::Method::set(mad, UMAD_METHOD_GET_RESP);
    mad[64] = 0xf1;
    return true;
  }

  bool smi = true;
  Sink sink;
  std::deque<std::pair<QpNumber, ib::MadBuffer>> sent;
};

Message message_of(u8 management_class, u8 method, u64 transaction, size_t size = ib::kMadBytes) {
  Message message{std::vector<u8>(size), {.lid = Lid{1}}};
  std::ranges::copy(std::array<u8, 4>{1, management_class, 1, method}, message.bytes.begin());
  MadHeader::TransactionId::set(message.bytes, transaction);
  if (ib::class_has_oui(management_class)) ib::VendorMad::Oui::set(message.bytes, kOui);
  return message;
}

Message long_message(u8 management_class, u8 method, u64 transaction, size_t data_bytes) {
  const size_t header = rmpp_header_bytes(management_class);
  Message message = message_of(management_class, method, transaction, header + data_bytes);
  RmppHeader::Active::set(message.bytes, true);
  for (size_t i = 0; i < data_bytes; ++i) message.bytes[header + i] = i * 7 + i / 251;
  return message;
}

bool same_payload(const Message& a, const Message& b) {
  return std::ranges::equal(ConstBytes(a.bytes).subspan(RmppHeader::kEnd),
                            ConstBytes(b.bytes).subspan(RmppHeader::kEnd));
}

class MadAgents : public testing::Test {
 protected:
  static Registration serving(u8 management_class, Rmpp rmpp = Rmpp::kNone) {
    return {ib::is_smp_class(management_class) ? ib::kSmiQp : ib::kGsiQp,
            management_class,
            1,
            1U << UMAD_METHOD_GET,
            kOui,
            rmpp};
  }

  std::unique_ptr<Agent> server_of(u8 management_class, Rmpp rmpp = Rmpp::kNone) {
    const auto keep = [this](Message request) { requests.push_back(std::move(request)); };
    return far.register_agent(serving(management_class, rmpp), keep).value();
  }

  void ask(Agent& agent, Message message, Patience patience) {
    outcome.reset();
    const auto keep = [this](Result<Message> result) { outcome = std::move(result); };
    ASSERT_TRUE(agent.send(std::move(message), patience, keep));
  }

  void carry_until(const std::function<bool()>& done) {
    for (const auto deadline = Clock::now() + 30s; !done();) {
      ASSERT_LT(Clock::now(), deadline);
      const bool idle = near_port.sent.empty() && far_port.sent.empty();
      if (idle) loop->run_once(1ms);
      for (const auto& [from, to] : {std::pair{&near_port, &far_port}, {&far_port, &near_port}}) {
        for (const auto& [qp, mad] : std::exchange(from->sent, {})) {
          ++carried;
          if (!lose()) to->sink(qp, {{mad.begin(), mad.end()}, {.lid = Lid{1}}});
        }
      }
    }
  }

  void await_outcome() {
    carry_until([this] { return outcome.has_value(); });
  }
  void await_request() {
    carry_until([this] { return !requests.empty(); });
  }

  std::unique_ptr<EventLoop> loop = EventLoop::create().value();
  FakePort near_port;
  FakePort far_port;
  Dispatcher near{*loop, near_port};
  Dispatcher far{*loop, far_port};
  std::unique_ptr<Agent> client = near.register_agent({.rmpp = Rmpp::kManaged}, {}).value();
  std::function<bool()> lose = [] { return false; };
  size_t carried = 0;
  std::vector<Message> requests;
  std::optional<Result<Message>> outcome;
};

TEST_F(MadAgents, ARequestIsRepeatedUntilItsResponseComes) {
  const auto server = server_of(UMAD_CLASS_CM);
  lose = [this] { return carried <= 2; };
  ask(*client, message_of(UMAD_CLASS_CM, UMAD_METHOD_GET, client->new_transaction_id()),
      {2ms, 9999});
  await_request();
  ib::make_response(requests[0].bytes, 0x700);
  ASSERT_TRUE(server->send(requests[0]));
  await_outcome();
  EXPECT_EQ(MadHeader::Status::get(outcome->value().bytes), 0x700U);
}

TEST_F(MadAgents, TimeOutAfterTheirRetriesAndIgnoreALateResponse) {
  const auto server = server_of(UMAD_CLASS_CM);
  ask(*client, message_of(UMAD_CLASS_CM, UMAD_METHOD_GET, client->new_transaction_id()), {1ms, 3});
  await_outcome();
  EXPECT_EQ(outcome->error().code, ETIMEDOUT);
  carry_until([this] { return near_port.sent.empty(); });
  EXPECT_EQ(requests.size(), 4U);

  outcome.reset();
  ib::make_response(requests[0].bytes, 0);
  ASSERT_TRUE(server->send(requests[0]));
  carry_until([this] { return far_port.sent.empty(); });
  EXPECT_FALSE(outcome);
}

TEST_F(MadAgents, ARequestThatNobodyServesIsRefusedAtOnce) {
  const auto server = server_of(kVendorClass);
  Message other_vendor = message_of(kVendorClass, UMAD_METHOD_GET, client->new_transaction_id());
  ib::VendorMad::Oui::set(other_vendor.bytes, 0x0002c9);
  ask(*client, other_vendor, {30s});
  await_outcome();
  EXPECT_EQ(MadHeader::Status::get(outcome->value().bytes), u32{UMAD_STATUS_ATTR_NOT_SUPPORTED});
  EXPECT_TRUE(requests.empty());
}

TEST_F(MadAgents, RegisterOnAFunctionWithNoQp0ButSendNoSmp) {
  far_port.smi = false;
  const auto agent = far.register_agent({.qp = ib::kSmiQp}, {});
  ASSERT_TRUE(agent);
  for (const u8 routing : {UMAD_CLASS_SUBN_LID_ROUTED, UMAD_CLASS_SUBN_DIRECTED_ROUTE}) {
    const auto sent = (*agent)->send(message_of(routing, UMAD_METHOD_GET, 1));
    ASSERT_FALSE(sent);
    EXPECT_EQ(sent.error().code, EPERM);
  }
  EXPECT_TRUE(far_port.sent.empty());
}

TEST_F(MadAgents, RefuseBadRegistrationsAndLengths) {
  auto first = server_of(UMAD_CLASS_CM);
  EXPECT_FALSE(far.register_agent(serving(UMAD_CLASS_CM), {}));
  first.reset();
  EXPECT_TRUE(far.register_agent(serving(UMAD_CLASS_CM), {}));
  EXPECT_FALSE(far.register_agent(serving(UMAD_CLASS_CM, Rmpp::kManaged), {}));
  EXPECT_FALSE(far.register_agent({.management_class = UMAD_CLASS_SUBN_LID_ROUTED}, {}));
  EXPECT_FALSE(far.register_agent({.management_class = kVendorClass}, {}));

  EXPECT_FALSE(client->send(message_of(UMAD_CLASS_CM, UMAD_METHOD_SEND, 1, 23)));
  EXPECT_FALSE(client->send(message_of(UMAD_CLASS_CM, UMAD_METHOD_SEND, 1, 257)));
  EXPECT_FALSE(client->send(message_of(UMAD_CLASS_SUBN_LID_ROUTED, UMAD_METHOD_GET, 1)));
  Message headless = long_message(UMAD_CLASS_SUBN_ADM, UMAD_METHOD_GET, 1, 0);
  headless.bytes.pop_back();
  EXPECT_FALSE(client->send(headless));
}

TEST_F(MadAgents, ACallbackMayDestroyItsAgentAndACancelledSendIsSilent) {
  const auto unanswered = [this] {
    return message_of(UMAD_CLASS_CM, UMAD_METHOD_SEND, client->new_transaction_id());
  };
  client->cancel(client->send(unanswered(), {1ms}, [](const auto&) { FAIL(); }).value());
  const SendId patient = client->send(unanswered(), {1ms}, [](const auto&) { FAIL(); }).value();
  client->set_timeout(patient, 100s);
  ASSERT_TRUE(client->send(unanswered(), {2ms}, [this](const auto&) { client.reset(); }));
  carry_until([this] { return client == nullptr; });
}

TEST_F(MadAgents, DirectedRoutesReachFirmwareNearAndFarAndSmInfoReachesSoftware) {
  const auto manager = server_of(UMAD_CLASS_SUBN_DIRECTED_ROUTE);
  const auto tool = near.register_agent({.qp = ib::kSmiQp}, {}).value();
  const auto directed = [&tool](u16 attribute, u8 hops, u8 first_exit) {
    Message smp =
        message_of(UMAD_CLASS_SUBN_DIRECTED_ROUTE, UMAD_METHOD_GET, tool->new_transaction_id());
    MadHeader::Attribute::set(smp.bytes, attribute);
    ib::Smp::HopCount::set(smp.bytes, hops);
    ib::Smp::DrSlid::set(smp.bytes, 0xffff);
    ib::Smp::DrDlid::set(smp.bytes, 0xffff);
    ib::Smp::InitialPath::of(smp.bytes)[1] = first_exit;
    return smp;
  };
  for (const u8 hops : {0, 1}) {
    ask(*tool, directed(UMAD_SM_ATTR_NODE_INFO, hops, 1), {30s});
    EXPECT_FALSE(outcome);
    await_outcome();
    EXPECT_EQ(outcome->value().bytes[64], 0xf1);
    EXPECT_EQ(ib::Smp::HopPointer::get(outcome->value().bytes), 0U);
    EXPECT_EQ(carried, 2U * hops);
  }
  ask(*tool, directed(UMAD_SM_ATTR_SM_INFO, 1, 1), {30s});
  await_request();
  EXPECT_EQ(ib::Smp::HopPointer::get(requests[0].bytes), 2U);
  EXPECT_EQ(ib::Smp::ReturnPath::of(requests[0].bytes)[1], 1);
  EXPECT_FALSE(tool->send(directed(UMAD_SM_ATTR_NODE_INFO, 1, 2)));
  EXPECT_FALSE(tool->send(directed(UMAD_SM_ATTR_NODE_INFO, 64, 1)));
}

TEST_F(MadAgents, RmppCarriesEveryLengthBothWaysDespiteLoss) {
  std::mt19937 random(2);
  for (const u8 management_class : {u8{UMAD_CLASS_SUBN_ADM}, kVendorClass}) {
    const auto server = server_of(management_class, Rmpp::kManaged);
    for (const size_t bytes : {0, 1, 199, 200, 201, 216, 217, 400, 13'000, 13'001, 60'000}) {
      const u64 transaction = client->new_transaction_id();
      const Message request = long_message(management_class, UMAD_METHOD_GET, transaction, bytes);
      const Message response =
          long_message(management_class, UMAD_METHOD_GET_RESP, transaction, bytes * 2);
      lose = [&random] { return random() % 30 == 0; };
      requests.clear();
      ask(*client, request, {2ms, 9999});
      await_request();
      EXPECT_TRUE(same_payload(requests[0], request)) << bytes;
      ASSERT_TRUE(server->send(response, {2ms, 9999}));
      await_outcome();
      ASSERT_TRUE(*outcome) << outcome->error().message;
      EXPECT_TRUE(same_payload(**outcome, response)) << bytes;
      EXPECT_EQ(requests.size(), 1U);
    }
  }
}

TEST_F(MadAgents, ARawAgentSeesSegmentsAndMayStopTheSender) {
  const auto server = server_of(kVendorClass, Rmpp::kRaw);
  ask(*client, long_message(kVendorClass, UMAD_METHOD_GET, client->new_transaction_id(), 500),
      {30s});
  await_request();
  EXPECT_EQ(requests[0].bytes.size(), ib::kMadBytes);
  EXPECT_EQ(RmppHeader::PayloadLength::get(requests[0].bytes), 500U + 3 * 4);
  const auto stop = rmpp_reply(requests[0].bytes, RmppType::kStop, RmppStatus::kNoResources);
  ASSERT_TRUE(server->send({{stop.begin(), stop.end()}, requests[0].address}));
  await_outcome();
  EXPECT_EQ(outcome->error().code, ECONNABORTED);
}

TEST_F(MadAgents, ATrapFromLidZeroReachesNoAgent) {
  Registration traps = serving(UMAD_CLASS_SUBN_LID_ROUTED);
  traps.methods.set(UMAD_METHOD_TRAP);
  const auto keep = [this](Message trap) { requests.push_back(std::move(trap)); };
  const auto manager = far.register_agent(traps, keep).value();
  Message trap = message_of(UMAD_CLASS_SUBN_LID_ROUTED, UMAD_METHOD_TRAP, 1);
  far_port.sink(ib::kSmiQp, trap);
  trap.address.lid = Lid{0};
  far_port.sink(ib::kSmiQp, trap);
  EXPECT_EQ(requests.size(), 1U);
}

TEST_F(MadAgents, ARepeatedLastAcknowledgementTurnsTheDirectionAgain) {
  ask(*client, long_message(kVendorClass, UMAD_METHOD_GET, client->new_transaction_id(), 8), {30s});
  const ib::MadBuffer ack = RmppReceiver().take(near_port.sent.at(0).second).reply.value();
  for (int i = 0; i < 2; ++i) {
    near_port.sent.clear();
    near_port.sink(ib::kGsiQp, {copy_of(ack), {.lid = Lid{1}}});
    ASSERT_EQ(near_port.sent.size(), 1U) << i;
    EXPECT_EQ(RmppHeader::Type::get(near_port.sent[0].second), raw(RmppType::kAck));
    EXPECT_EQ(RmppHeader::Segment::get(near_port.sent[0].second), 0U);
  }
}

TEST_F(MadAgents, VirtualPortsThatShareALidAreToldApartByGid) {
  const auto server = server_of(UMAD_CLASS_SUBN_ADM, Rmpp::kManaged);
  std::vector<u8> finished;
  Message response = long_message(UMAD_CLASS_SUBN_ADM, UMAD_METHOD_GET_RESP, 7, 8);
  for (const u8 gid : {1, 2}) {
    response.address.global = {.gid = {gid}};
    ASSERT_TRUE(server->send(response, {}, [&, gid](const auto&) { finished.push_back(gid); }));
  }
  const ib::MadBuffer ack = RmppReceiver().take(far_port.sent.at(1).second).reply.value();
  far_port.sink(ib::kGsiQp, {copy_of(ack), response.address});
  EXPECT_EQ(finished, std::vector<u8>{2});
}

TEST_F(MadAgents, SurviveRandomSegments) {
  const auto server = server_of(UMAD_CLASS_SUBN_ADM, Rmpp::kManaged);
  std::mt19937 random(9);
  for (int round = 0; round < 5000; ++round) {
    const u64 transaction = u64{server->id()} << 32 | random() % 64;
    if (round % 50 == 0) {
      ASSERT_TRUE(server->send(
          long_message(UMAD_CLASS_SUBN_ADM, random() % 2 == 0 ? 0x81 : 1, transaction, 900)));
    }
    Message mad = message_of(UMAD_CLASS_SUBN_ADM, random() % 2 == 0 ? 0x81 : 1, transaction);
    for (const size_t at : {24, 25, 26, 31}) mad.bytes[at] = random() % 3 == 0 ? random() % 8 : 1;
    RmppHeader::PayloadLength::set(mad.bytes, random() >> random() % 32);
    far_port.sink(ib::kGsiQp, mad);
  }
  EXPECT_FALSE(far_port.sent.empty());
  for (const Message& request : requests) EXPECT_GE(request.bytes.size(), 56U);
}

TEST(RmppSteps, TheWindowOpensAfterTheFirstSegmentAndBadAcknowledgementsAbort) {
  const Message message = long_message(UMAD_CLASS_SUBN_ADM, 0x92, 1, 200 * 100);
  RmppSender sender(message.bytes);
  RmppReceiver receiver;
  const ib::MadBuffer first = sender.next().value();
  EXPECT_FALSE(sender.next());
  EXPECT_EQ(RmppHeader::PayloadLength::get(first), 220U * 100);
  ib::MadBuffer ack = receiver.take(first).reply.value();
  EXPECT_EQ(MadHeader::Method::get(ack), 0x12U);
  EXPECT_EQ(sender.acknowledge(ack), RmppStatus::kNormal);
  u32 window = 0;
  while (sender.next()) ++window;
  EXPECT_EQ(window, 64U);

  RmppHeader::Segment::set(ack, 66);
  EXPECT_EQ(sender.acknowledge(ack), RmppStatus::kWindowTooSmall);
  RmppHeader::WindowLast::set(ack, 99);
  EXPECT_EQ(sender.acknowledge(ack), RmppStatus::kSegmentTooBig);
}

TEST(RmppSteps, ALastSegmentsLengthMustCoverItsHeaders) {
  const Message message = long_message(UMAD_CLASS_SUBN_ADM, 0x92, 1, 8);
  for (const u32 length : {0U, 19U}) {
    ib::MadBuffer only = RmppSender(message.bytes).next().value();
    RmppHeader::PayloadLength::set(only, length);
    const auto step = RmppReceiver().take(only);
    EXPECT_EQ(step.progress, RmppReceiver::Progress::kFailed) << length;
    EXPECT_EQ(RmppHeader::Status::get(step.reply.value()), raw(RmppStatus::kBadLength));
  }
}

TEST(RmppSteps, ALastSegmentThatClaimsTooMuchIsFull) {
  const Message message = long_message(UMAD_CLASS_SUBN_ADM, 0x92, 1, 8);
  for (const u32 length : {221U, 0xffff'ffe0U, ~0U}) {
    ib::MadBuffer only = RmppSender(message.bytes).next().value();
    RmppHeader::PayloadLength::set(only, length);
    RmppReceiver receiver;
    EXPECT_EQ(receiver.take(only).progress, RmppReceiver::Progress::kComplete) << length;
    EXPECT_EQ(receiver.release().size(), ib::kMadBytes);
  }
}

}  // namespace
}  // namespace uhca::mad
