// A port's management services on a software card, with no daemon around them.
#include "daemon/rdma_cm/cm_port.h"
#include "device/port_query.h"
#include "ib/subnet.h"
#include "tests/hw/rig.h"

namespace uhca::daemon {
namespace {

using hw::must;

class ManagementPort : public hw::CardRig, public testing::WithParamInterface<const char*> {
 protected:
  void SetUp() override {
    plug(GetParam());
    fabric->set_capability_mask({host(), 1}, 0);
    hca = must(device::Hca::open(*loop, std::move(bus), "uhca0", [](auto, auto) {}));
  }

  bool has(u32 capability) {
    return (must(device::query_port(hca->device(), 1)).port_cap_flags & capability) != 0;
  }

  std::unique_ptr<device::Hca> hca;
};

TEST_P(ManagementPort, AnnouncesItsConnectionManagerWhileThatRuns) {
  ASSERT_FALSE(has(ib::kHasConnectionManager));
  {
    const auto subnet_port = must(SubnetPort::open(*loop, {hca.get(), 1}, nullptr));
    CmPort port(*subnet_port);
    must(port.start(*loop, {}));
    EXPECT_TRUE(has(ib::kHasConnectionManager));
    EXPECT_FALSE(has(ib::kIsSm));
  }
  EXPECT_FALSE(has(ib::kHasConnectionManager));
}

INSTANTIATE_TEST_SUITE_P(Functions, ManagementPort, testing::Values("", "vf"));

}  // namespace
}  // namespace uhca::daemon
