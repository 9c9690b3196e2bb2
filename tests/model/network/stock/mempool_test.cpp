// A program that runs its own DPDK EAL.
#include <rte_eal.h>
#include <rte_mbuf.h>

#include "tests/support/peer.h"

namespace uhca::test {
namespace {

constexpr u32 kMbufs = 64;
constexpr u32 kMbufBytes = 1400;

void receive_mbufs(Channel& channel) {
  const Device device;
  const Endpoint end = channel.endpoint(device, {.bytes = kMbufs * kMbufBytes, .depth = kMbufs});
  for (u32 i = 0; i < kMbufs; ++i) post_receive(end.qp.get(), end.part(i * kMbufBytes, kMbufBytes));
  for (u32 i = 0; i < kMbufs; ++i) {
    ASSERT_EQ(await_success(end.cq.get()).byte_len, kMbufBytes);
    ASSERT_TRUE(holds(end.bytes(i * kMbufBytes, kMbufBytes), i));
  }
  channel.meet();
}

TEST(Dpdk, AnApplicationSendsFromItsMempool) {
  Peer peer(receive_mbufs);
  std::vector<std::string> words{"test",        "--no-huge",      "--no-pci",
                                 "--no-shconf", "--no-telemetry", "-m64"};
  std::vector<char*> arguments(words.size() + 1);
  for (size_t i = 0; i < words.size(); ++i) arguments[i] = words[i].data();
  ASSERT_GE(rte_eal_init(static_cast<int>(words.size()), arguments.data()), 0);
  rte_mempool* pool =
      rte_pktmbuf_pool_create("test", kMbufs, 0, 0, RTE_MBUF_DEFAULT_BUF_SIZE, SOCKET_ID_ANY);
  ASSERT_NE(pool, nullptr);

  const Device device;
  std::vector<Owned<ibv_mr>> regions;
  for (auto* chunk = STAILQ_FIRST(&pool->mem_list); chunk != nullptr;
       chunk = STAILQ_NEXT(chunk, next)) {
    regions.push_back(device.register_memory({static_cast<u8*>(chunk->addr), chunk->len}));
  }
  const Endpoint end = peer.endpoint(device, {.bytes = 0, .depth = 1});
  for (u32 i = 0; i < kMbufs; ++i) {
    auto* data = reinterpret_cast<u8*>(rte_pktmbuf_append(rte_pktmbuf_alloc(pool), kMbufBytes));
    fill({data, kMbufBytes}, i);
    for (const auto& mr : regions) {
      const u64 offset = data - static_cast<u8*>(mr->addr);
      if (offset < mr->length) perform(end.qp.get(), {IBV_WR_SEND, part(*mr, offset, kMbufBytes)});
    }
  }
  peer.meet();
  EXPECT_TRUE(peer.finish());
  regions.clear();
  rte_mempool_free(pool);
  rte_eal_cleanup();
}

}  // namespace
}  // namespace uhca::test
