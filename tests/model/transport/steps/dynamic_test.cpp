// Which WQEs of a DC initiator name the connection that it has.
#include "model/transport/dynamic.h"

#include <gtest/gtest.h>

#include <set>

#include "tests/model/transport/bare_engine.h"

namespace uhca::test {
namespace {

using namespace model;

class DcDestination : public testing::Test {
 protected:
  // Connects to `vector`, and returns the offsets at which a changed byte names another target.
  std::set<size_t> telling_bytes(const mlx5_wqe_av& vector) {
    alignas(MLX5_SEND_WQE_BB) std::array<u8, MLX5_SEND_WQE_BB> block{};
    const Wqe wqe{block.data()};
    const Bytes address = Bytes(block).subspan(WqeLayout::kDestination);
    std::ranges::copy(bytes_of(vector), address.begin());
    qp_.dynamic.number = 1;
    std::ranges::copy(bytes_of(dc_destination(engine_.adapter(), qp_, wqe)),
                      qp_.dynamic.destination.begin());
    std::set<size_t> telling;
    for (size_t offset = 0; offset < address.size(); ++offset) {
      address[offset] ^= 1;
      if (!is_for_connection(engine_.adapter(), qp_, wqe)) telling.insert(offset);
      address[offset] ^= 1;
    }
    return telling;
  }

  static std::set<size_t> up_to(size_t end) {
    std::set<size_t> offsets;
    for (size_t offset = 0; offset < end; ++offset) offsets.insert(offset);
    for (size_t offset = 0; offset < sizeof mlx5_wqe_av::reserved0; ++offset)
      offsets.erase(offsetof(mlx5_wqe_av, reserved0) + offset);
    return offsets;
  }

  BareEngine engine_;
  Qp& qp_ = engine_.create_qp();
  const u32 extended_ = big_endian(u32{MLX5_EXTENDED_UD_AV});
};

TEST_F(DcDestination, IgnoresWhatFollowsTheLidUnlessThereIsAGrh) {
  EXPECT_EQ(telling_bytes({}), up_to(WqeLayout::kCompactAddressBytes));
  EXPECT_EQ(telling_bytes({.dqp_dct = extended_}), up_to(WqeLayout::kCompactAddressBytes));
  EXPECT_EQ(telling_bytes({.dqp_dct = extended_, .grh_gid_fl = big_endian(u32{1} << 30)}),
            up_to(sizeof(mlx5_wqe_av)));
}

TEST_F(DcDestination, AlwaysHasAGidOnEthernet) {
  engine_.adapter().ports[qp_.attributes.port].is_ethernet = true;
  EXPECT_EQ(telling_bytes({.dqp_dct = extended_}), up_to(sizeof(mlx5_wqe_av)));
}

}  // namespace
}  // namespace uhca::test
