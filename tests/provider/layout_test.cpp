// The check of libibverbs' private layout, against the real library and against altered ones.
#include "provider/abi/layout.h"

#include <dlfcn.h>
#include <gtest/gtest.h>

#include <algorithm>

namespace uhca::provider::abi {
namespace {

const Library& installed() {
  static const Library library = [] {
    void* ibverbs = dlopen("libibverbs.so.1", RTLD_NOW);
    Library found{};
    const auto find = [&]<class Function>(Function*& function, const char* name) {
      function = reinterpret_cast<Function*>(dlsym(ibverbs, name));
    };
    find(found.allocate_context, "_verbs_init_and_alloc_context");
    find(found.uninit_context, "verbs_uninit_context");
    find(found.set_ops, "verbs_set_ops");
    find(found.qp_to_qp_ex, "ibv_qp_to_qp_ex");
    return found;
  }();
  return library;
}

TEST(Layout, TheInstalledLibraryIsKnownAndSeesAnExtendedQp) {
  const Result<Layout> layout = Layout::probe(installed());
  ASSERT_TRUE(layout) << layout.error().message;
  Qp qp{};
  EXPECT_EQ(installed().qp_to_qp_ex(&qp.qp_base), nullptr);
  layout->mark_extended(qp);
  EXPECT_EQ(installed().qp_to_qp_ex(&qp.qp_base), &qp);
}

TEST(Layout, ATableWithOneMoreSlotBeforeAnyOfOursIsRefused) {
  static size_t added;
  Library altered = installed();
  altered.set_ops = [](void* start, void* const* ops) {
    OpTable shifted{};
    std::copy_n(ops, added, shifted.begin());
    std::copy(ops + added + 1, ops + kMaxSlots, shifted.begin() + added);
    installed().set_ops(start, shifted.data());
  };
  constexpr size_t kResizeCqSlot = 71;  // the last that we fill, in the shortest table
  for (added = 0; added <= kResizeCqSlot; ++added) {
    const Result<Layout> layout = Layout::probe(altered);
    ASSERT_FALSE(layout) << added;
    EXPECT_NE(layout.error().message.find("table of operations"), std::string::npos);
  }
}

TEST(Layout, AnUnknownQpIsRefused) {
  Library altered = installed();
  altered.qp_to_qp_ex = [](ibv_qp*) -> ibv_qp_ex* { return nullptr; };
  EXPECT_FALSE(Layout::probe(altered));
}

}  // namespace
}  // namespace uhca::provider::abi
