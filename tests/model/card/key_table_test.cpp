// Keys and UMR WQEs that our own driver never makes.
#include "hw/layout/key.h"
#include "tests/hw/rig.h"

namespace uhca::hw {
namespace {

class IndirectKey : public CardRig {
 protected:
  static constexpr u32 kNoSuchKey = 0xdead00;

  void SetUp() override {
    plug();
    region = must(card->adapter().keys().create({.length = 100}, {})) << 8;
    const model::KeyConfig unbound{.mode = model::KeyMode::kIndirect,
                                   .free = true,
                                   .umr_enabled = true,
                                   .translation_octwords = 4};
    window = must(card->adapter().keys().create(unbound, {})) << 8;
  }

  static mlx5_wqe_umr_klm_seg entry(u32 key, u32 size) {
    return {big_endian(size), big_endian(key), 0};
  }

  Result<> bind(u64 length, const std::array<mlx5_wqe_umr_klm_seg, 4>& entries) {
    mlx5_wqe_ctrl_seg control{.qpn_ds = big_endian<u32>(12), .imm = big_endian(window)};
    mlx5_wqe_umr_ctrl_seg umr{.flags = MLX5_WQE_UMR_CTRL_FLAG_INLINE,
                              .klm_octowords = big_endian<u16>(entries.size())};
    umr.mkey_mask =
        big_endian<u64>(MLX5_WQE_UMR_CTRL_MKEY_MASK_LEN | MLX5_WQE_UMR_CTRL_MKEY_MASK_FREE);
    const mlx5_wqe_mkey_context_seg context{.len = big_endian(length)};
    std::vector<u8> wqe = copy_of(bytes_of(control));
    append(wqe, bytes_of(umr));
    append(wqe, bytes_of(context));
    append(wqe, bytes_of(entries));
    return card->adapter().keys().execute_umr(*std::make_unique<model::Qp>(), {wqe.data()});
  }

  u32 region = 0;
  u32 window = 0;
};

TEST_F(IndirectKey, HasEachEntryCheckedUpToItsLengthAndNoFurther) {
  const std::array padded{entry(region, 100), entry(region, 50), entry(kNoSuchKey, 1),
                          entry(region, 101)};
  EXPECT_TRUE(fails_with(bind(151, padded), EINVAL, "0xdead00"));
  EXPECT_FALSE(bind(101, {entry(region, 100), entry(region, 101)}));
  EXPECT_TRUE(card->adapter().keys().query(window >> 8).free);
  EXPECT_TRUE(bind(150, padded));
  EXPECT_FALSE(card->adapter().keys().query(window >> 8).free);
}

using FixedKey = CardRig;

TEST_F(FixedKey, NeedsEntriesForAllOfItsLengthAndShowsThem) {
  start();
  Command<CreateMkeyIn> create(16);
  create.set<CreateMkeyIn::TranslationsOctwordActualSize>(1);
  const Bytes context = create.section<CreateMkeyIn::MemoryKeyMkeyEntry>();
  Mkc::AccessMode10::set(context, AccessMode::kKsm);
  Mkc::Lr::set(context, true);
  Mkc::Qpn::set(context, 0xffffff);
  Mkc::Pd::set(context, alloc_pd());
  Mkc::LogPageSize::set(context, 30);
  Mkc::TranslationsOctwordSize::set(context, 1);
  Mkc::StartAddr::set(context, 0x108);
  Mkc::Len::set(context, (1 << 30) + 1);
  store_be<u64>(&create.tail()[8], 0x4000'0000);
  EXPECT_EQ(status_of(create), Status::kBadParameter);

  Mkc::Len::set(context, 1 << 30);
  const u32 index = CreateMkeyOut::MkeyIndex::get(must(create.run(*device)));
  const auto reply = must(Command<QueryMkeyIn>().set<QueryMkeyIn::MkeyIndex>(index).run(*device));
  EXPECT_TRUE(std::ranges::equal(QueryMkeyOut::Bsf0Klm0PasMtt01::of(reply), create.tail()));
}

}  // namespace
}  // namespace uhca::hw
