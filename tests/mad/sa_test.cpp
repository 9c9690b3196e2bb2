// The SA client, with the test in the place of the subnet administrator.
#include <gtest/gtest.h>
#include <infiniband/umad_sa.h>

#include <deque>

#include "mad/sa/client.h"

namespace uhca::mad::sa {
namespace {

struct Asked {
  Message message;
  Patience patience;
  Completion done;
  bool cancelled = false;

  u32 method() const { return ib::MadHeader::Method::get(message.bytes); }
  u64 components() const { return SaMad::ComponentMask::get(message.bytes); }
  ConstBytes record() const { return SaMad::Data::of(message.bytes); }
  void grant() const { done(message); }
};

class SaClient : public testing::Test, public Port {
 protected:
  struct Outbox final : Agent {
    explicit Outbox(std::deque<Asked>& asked) : asked(asked) {}
    u32 id() const override { return 1; }
    u64 new_transaction_id() override { return asked.size(); }
    Result<SendId> send(Message message, Patience patience, Completion done) override {
      asked.push_back({std::move(message), patience, std::move(done)});
      return SendId{asked.size() - 1};
    }
    void cancel(SendId send) override { asked[raw(send)].cancelled = true; }
    void set_timeout(SendId, Duration) override {}

    std::deque<Asked>& asked;
  };

  Result<std::unique_ptr<Agent>> register_agent(const Registration&, Receiver) override {
    return std::make_unique<Outbox>(asked);
  }

  ObserverToken join(u16 pkey = 0xffff) {
    const Member wanted{.mgid = {0xff, u8(pkey)}, .pkey = pkey, .join_state = 1};
    const auto note = [this, pkey](const Result<Member>& member) {
      if (!member) lost.push_back(pkey);
    };
    ObserverToken token = client->join(wanted, note).value();
    asked.back().grant();
    return token;
  }

  PortView view{.active = true,
                .sm_lid = Lid{7},
                .gids = {Gid{0xfe, 0x80, 0, 0, 0, 0, 0, 5, 1, 2, 3, 4, 5, 6, 7, 8}},
                .pkeys = {0xffff, 0x8001, 0x8002}};
  std::deque<Asked> asked;
  std::vector<u16> lost;  // These are the P_Keys of the groups that the client gave up.
  std::unique_ptr<Client> client = Client::create(*this, view).value();
};

TEST_F(SaClient, TellsAnAbsentGroupFromARefusal) {
  for (const auto& [status, expected] :
       {std::pair{UMAD_SA_STATUS_NO_RECORDS, ENOENT}, {UMAD_SA_STATUS_NO_RESOURCES, EINVAL}}) {
    int code = 0;
    const auto question =
        client->find_group({}, [&code](const Result<Member>& group) { code = group.error().code; });
    Message answer = asked.back().message;
    ib::MadHeader::Status::set(answer.bytes, status << 8);
    asked.back().done(answer);
    EXPECT_EQ(code, expected);
  }
}

TEST_F(SaClient, AsksForAPathByOneOfItsTwoClasses) {
  constexpr u64 kClasses = Path::kQosClass | Path::kTrafficClass;
  const auto by_qos = client->find_path({.qos_class = 0x28}, 1s, {});
  EXPECT_EQ(asked.at(0).components() & kClasses, 1U << 14);
  EXPECT_EQ(load_be<u16>(&asked.at(0).record()[52]), 0x280);
  const auto by_traffic = client->find_path({}, 1s, {});
  EXPECT_EQ(asked.at(1).components() & kClasses, 1U << 10);
}

TEST_F(SaClient, NamesTheAdministratorByGidOnlyIfThePortRequiresAGrh) {
  const auto plain = client->find_path({}, 1s, {});
  EXPECT_FALSE(asked.at(0).message.address.global);

  view.requires_grh = true;
  const auto path = client->find_path({}, 1s, {});
  const auto group = client->find_group({}, {});
  join().reset();
  ASSERT_EQ(asked.size(), 5U);
  for (size_t i = 1; i < asked.size(); ++i) {
    const GlobalRoute route = asked[i].message.address.global.value_or(GlobalRoute{});
    EXPECT_EQ(to_string(route.gid), "fe80::5:200:0:0:2") << "question " << i;
    EXPECT_EQ(asked[i].message.address.lid, view.sm_lid);
  }
}

TEST_F(SaClient, LosesOnlyTheGroupsWhosePkeyHasMoved) {
  const std::array memberships{join(0xffff), join(0x8001), join(0x8002)};
  view.pkeys = {0xffff, 0x8002};
  client->pkeys_changed();
  EXPECT_EQ(lost, (std::vector<u16>{0x8001, 0x8002}));
}

TEST_F(SaClient, RepeatsALeaveUntilThePortJoinsAgain) {
  join().reset();
  const Asked& leave = asked.back();
  ASSERT_EQ(leave.method(), u32{UMAD_SA_METHOD_DELETE});
  EXPECT_GT(leave.patience.retries, 0U);
  EXPECT_FALSE(leave.cancelled);
  const ObserverToken again = join();
  EXPECT_TRUE(leave.cancelled);
}

}  // namespace
}  // namespace uhca::mad::sa
