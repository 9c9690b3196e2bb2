// A port's gid_attrs in sysfs, and the verbs that libibverbs may answer from them.
#include <fcntl.h>
#include <net/if.h>
#include <unistd.h>

#include <array>
#include <cstring>

#include "tests/support/fixture.h"

namespace uhca::test {
namespace {

class GidAttributes : public Verbs {
 protected:
  // Returns the file's text, or else says which call has failed and how.
  std::string text_of(const std::string& table, int index) const {
    const std::string path = std::string(context_->device->ibdev_path) + "/ports/1/gid_attrs/" +
                             table + "/" + std::to_string(index);
    const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC);
    if (file < 0) return std::string("open: ") + strerrorname_np(errno);
    std::array<char, 64> text{};
    const int error = read(file, text.data(), text.size() - 1) < 0 ? errno : 0;
    close(file);
    return error != 0 ? std::string("read: ") + strerrorname_np(error) : text.data();
  }

  // On Ethernet each address has two entries.
  bool is_roce_v2(int index) const { return is_ethernet() && index % 2 == 1; }

  bool is_empty(int index) const {
    ibv_gid gid{};
    must(ibv_query_gid(context_, 1, index, &gid));
    return gid.global.subnet_prefix == 0 && gid.global.interface_id == 0;
  }
};

TEST_F(GidAttributes, AnEntryHasATypeUnlessItIsEmptyAndOnEthernetAnInterface) {
  ASSERT_FALSE(is_empty(0));
  for (int index = 0; index < port_.gid_tbl_len; ++index) {
    const char* type = is_roce_v2(index) ? "RoCE v2\n" : "IB/RoCE v1\n";
    EXPECT_EQ(text_of("types", index), is_empty(index) ? "read: EINVAL" : type) << index;
    EXPECT_EQ(text_of("ndevs", index) == "read: EINVAL", is_empty(index) || !is_ethernet())
        << index;
  }
  EXPECT_EQ(text_of("types", port_.gid_tbl_len), "open: ENOENT");
  EXPECT_EQ(text_of("ndevs", port_.gid_tbl_len), "open: ENOENT");
}

TEST_F(GidAttributes, TheVerbsFindEachGidsTypeAndInterface) {
  ssize_t in_use = 0;
  for (int index = 0; index < port_.gid_tbl_len; ++index) {
    ibv_gid_entry entry{};
    ASSERT_EQ(ibv_query_gid_ex(context_, 1, index, &entry, 0), is_empty(index) ? ENODATA : 0);
    if (is_empty(index)) continue;
    ++in_use;
    const auto first_type = is_ethernet() ? IBV_GID_TYPE_ROCE_V1 : IBV_GID_TYPE_IB;
    EXPECT_EQ(entry.gid_type, is_roce_v2(index) ? IBV_GID_TYPE_ROCE_V2 : first_type);
    std::array<char, IF_NAMESIZE> name{};
    if (is_ethernet()) {
      ASSERT_NE(if_indextoname(entry.ndev_ifindex, name.data()), nullptr);
      EXPECT_EQ(text_of("ndevs", index), std::string(name.data()) + "\n");
    } else {
      EXPECT_EQ(entry.ndev_ifindex, 0U);
    }
  }
  std::vector<ibv_gid_entry> table(port_.gid_tbl_len);
  EXPECT_EQ(ibv_query_gid_table(context_, table.data(), table.size(), 0), in_use);
}

}  // namespace
}  // namespace uhca::test
