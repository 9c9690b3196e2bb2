// Automatic path migration within one port, where the two paths differ in their service levels.
#include "tests/support/fixture.h"

namespace uhca::test {
namespace {

constexpr int kLoadAndRearm = IBV_QP_ALT_PATH | IBV_QP_PATH_MIG_STATE;

class Paths : public Verbs {
 protected:
  ibv_qp_attr alternate(u8 level) const {
    ibv_qp_attr attr{.path_mig_state = IBV_MIG_REARM,
                     .alt_ah_attr = own_address(true),
                     .alt_port_num = 1,
                     .alt_timeout = 16};
    attr.alt_ah_attr.sl = level;
    return attr;
  }

  static int modify(ibv_qp* qp, ibv_qp_attr attr, int mask = kLoadAndRearm) {
    return ibv_modify_qp(qp, &attr, mask);
  }
  static int ask_for(ibv_qp* qp, ibv_mig_state state) {
    return modify(qp, {.path_mig_state = state}, IBV_QP_PATH_MIG_STATE);
  }
  static bool reaches(ibv_qp* qp, ibv_mig_state state) {
    return eventually([&] { return query(qp).path_mig_state == state; });
  }
  static Request writing(const Side& from, const Side& to, u64 seed) {
    return Request(IBV_WR_RDMA_WRITE, {from.memory.put(0, pattern(3000, seed))})
        .at(to.memory, 4096);
  }
  static void write(const Side& from, const Side& to, u64 seed, u32 srq = 0) {
    run(from, writing(from, to, seed).srq(srq));
    ASSERT_TRUE(eventually([&] { return to.memory.read(4096, 3000) == pattern(3000, seed); }));
  }

  // Ethernet has no path migration, and a test there checks only that.
  bool has_migration() {
    const bool has = (device_.orig_attr.device_cap_flags & IBV_DEVICE_AUTO_PATH_MIG) != 0;
    EXPECT_EQ(has, !is_ethernet());
    if (!has) {
      EXPECT_EQ(modify(pair().a.qp, alternate(1)), EOPNOTSUPP);
    }
    return has;
  }

  void migrate_three_times(const Side& a, const Side& b, u32 srq = 0) {
    for (const u8 level : {3, 0, 5}) {
      must(modify(a.qp, alternate(level)));
      write(a, b, level + 10, srq);
      ASSERT_EQ(query(a.qp).path_mig_state, IBV_MIG_REARM) << "the peer has yet to rearm";
      must(modify(b.qp, alternate(level)));
      write(a, b, level + 20, srq);
      if (a.qp->qp_type == IBV_QPT_UC) write(b, a, level);  // UC has no ACK that would arm it.
      ASSERT_TRUE(reaches(a.qp, IBV_MIG_ARMED) && reaches(b.qp, IBV_MIG_ARMED));
      EXPECT_NE(query(a.qp).ah_attr.sl, level);
      EXPECT_EQ(query(a.qp).alt_ah_attr.sl, level);

      must(ask_for(a.qp, IBV_MIG_MIGRATED));
      EXPECT_EQ(await_event(IBV_EVENT_PATH_MIG).element.qp, a.qp);
      EXPECT_EQ(query(b.qp).path_mig_state, IBV_MIG_ARMED);
      write(a, b, level + 30, srq);
      EXPECT_EQ(await_event(IBV_EVENT_PATH_MIG).element.qp, b.qp);
      for (ibv_qp* qp : {a.qp, b.qp}) {
        const ibv_qp_attr attr = query(qp);
        EXPECT_EQ(attr.path_mig_state, IBV_MIG_MIGRATED);
        EXPECT_EQ(attr.ah_attr.sl, level);
        EXPECT_EQ(attr.timeout, 16);
      }
    }
  }
};

TEST_F(Paths, MigrateOnRequestAndRearm) {
  if (!has_migration()) return;
  for (const ibv_qp_type type : {IBV_QPT_RC, IBV_QPT_UC}) {
    const auto [a, b] = pair({.type = type});
    migrate_three_times(a, b);
  }
}

TEST_F(Paths, MigrateAnXrcConnection) {
  if (!has_migration()) return;
  ibv_xrcd* domain = xrc_domain();
  const auto [a, b] = xrc_pair(domain);
  migrate_three_times(a, b, xrc_srq(domain).number);
}

TEST_F(Paths, TheAlternateOneMayComeWithRtrAndGoesWithAReset) {
  if (!has_migration()) return;
  const Side self = side();
  connect(self.qp, self.qp->qp_num, kSmallPackets, IBV_QPS_INIT);
  auto [attr, mask] = step(self.qp, IBV_QPS_RTR, self.qp->qp_num);
  attr.alt_ah_attr = alternate(2).alt_ah_attr;
  attr.alt_port_num = 1;
  must(modify(self.qp, attr, mask | IBV_QP_ALT_PATH));
  std::tie(attr, mask) = step(self.qp, IBV_QPS_RTS, self.qp->qp_num);
  attr.path_mig_state = IBV_MIG_REARM;
  must(modify(self.qp, attr, mask | IBV_QP_PATH_MIG_STATE));
  write(self, self, 1);
  EXPECT_EQ(query(self.qp).path_mig_state, IBV_MIG_ARMED);
  EXPECT_EQ(query(self.qp).alt_ah_attr.dlid, port_.lid);

  must(move_to(self.qp, IBV_QPS_RESET));
  connect(self.qp, self.qp->qp_num);
  EXPECT_EQ(query(self.qp).path_mig_state, IBV_MIG_MIGRATED);
  EXPECT_EQ(ask_for(self.qp, IBV_MIG_REARM), EINVAL);
}

TEST_F(Paths, ARequestThatIsNotOnTheAlternateOneIsRefusedWithAnEvent) {
  if (!has_migration()) return;
  const auto [a, b] = pair();
  ibv_qp_attr impatient = alternate(1);
  impatient.alt_timeout = 1;
  must(modify(a.qp, impatient));
  ibv_qp_attr elsewhere = alternate(1);
  elsewhere.alt_ah_attr.dlid += 100;
  must(modify(b.qp, elsewhere));
  write(a, b, 1);

  must(ask_for(a.qp, IBV_MIG_MIGRATED));
  run(a, writing(a, b, 2), IBV_WC_RETRY_EXC_ERR);
  EXPECT_EQ(await_event(IBV_EVENT_PATH_MIG_ERR).element.qp, b.qp);
  EXPECT_EQ(query(b.qp).path_mig_state, IBV_MIG_ARMED);
  EXPECT_EQ(query(b.qp).qp_state, IBV_QPS_RTS);
  EXPECT_EQ(b.memory.read(4096, 3000), pattern(3000, 1));
}

TEST_F(Paths, BadRequestsAreRefused) {
  if (!has_migration()) return;
  ibv_qp* qp = pair().a.qp;
  const auto refuses = [&](auto change) {
    ibv_qp_attr attr = alternate(1);
    change(attr);
    return modify(qp, attr) == EINVAL;
  };
  EXPECT_TRUE(refuses([](auto& attr) { attr.alt_port_num = attr.alt_ah_attr.port_num = 0; }));
  EXPECT_TRUE(refuses([](auto& attr) { attr.alt_port_num = attr.alt_ah_attr.port_num = 3; }));
  EXPECT_TRUE(refuses([](auto& attr) { attr.alt_ah_attr.port_num = 0; }));
  EXPECT_TRUE(refuses([](auto& attr) { attr.alt_pkey_index = 0x4000; }));
  EXPECT_TRUE(refuses([](auto& attr) { attr.alt_ah_attr.grh.sgid_index = 200; }));
  EXPECT_TRUE(refuses([](auto& attr) { attr.path_mig_state = IBV_MIG_ARMED; }));
  EXPECT_EQ(ask_for(qp, IBV_MIG_REARM), EINVAL) << "there is no alternate path";
  EXPECT_EQ(ask_for(qp, IBV_MIG_MIGRATED), 0);
  must(modify(qp, alternate(1)));
  EXPECT_EQ(ask_for(qp, IBV_MIG_MIGRATED), EINVAL) << "it is not armed";
  EXPECT_EQ(modify(pair({.type = IBV_QPT_UD}).a.qp, alternate(1)), EINVAL);
}

}  // namespace
}  // namespace uhca::test
