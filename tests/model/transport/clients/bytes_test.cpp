// The bytes that arrive in another process are the bytes that were sent.
#include <sys/mman.h>

#include <algorithm>

#include "tests/support/peer.h"

namespace uhca::test {
namespace {

constexpr u64 kLargest = u64{64} << 20;
constexpr u64 kMargin = 8192;
constexpr u8 kUntouched = 0xee;
constexpr std::array<u64, 19> kSizes{0,    1,     7,      8,      9,       16,   17,
                                     32,   33,    64,     513,    4095,    4096, 4097,
                                     8191, 65537, 262144, 262145, kLargest};
constexpr std::array<std::pair<u64, u64>, 3> kOffsets{{{0, 0}, {1, 4093}, {4091, 3}}};

enum class Reach : u8 { kShared, kCopied, kThroughDaemon, kOnDemand };

// Registered memory that the other process reaches in the given way.
struct Area {
  Area(const Device& device, Reach reach) {
    // A shared mapping keeps its backing, and so is copied.
    if (reach != Reach::kShared) {
      require(mmap(pages.data(), pages.bytes().size(), PROT_READ | PROT_WRITE,
                   MAP_SHARED | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != MAP_FAILED,
              "mmap");
    }
    if (reach == Reach::kThroughDaemon) deny_cross_process_copies();
    mr = device.register_memory(
        pages.bytes(), kAllAccess | (reach == Reach::kOnDemand ? IBV_ACCESS_ON_DEMAND : 0));
  }

  void clear(u64 size) const { std::ranges::fill(pages.bytes().first(size + kMargin), kUntouched); }

  bool has_only(u64 offset, u64 size, u64 seed) const {
    const auto untouched = [](u8 byte) { return byte == kUntouched; };
    const Bytes all = pages.bytes().first(size + kMargin);
    return holds(all.subspan(offset, size), seed) &&
           std::ranges::all_of(all.first(offset), untouched) &&
           std::ranges::all_of(all.subspan(offset + size), untouched);
  }

  Pages pages{kLargest + kMargin};
  Owned<ibv_mr> mr{nullptr, nullptr};
};

template <class Case>
void for_each_case(Case run) {
  u64 seed = 0;
  for (const u64 size : kSizes) {
    for (const auto& [here, there] : std::span(kOffsets).last(size == kLargest ? 1 : 3)) {
      SCOPED_TRACE(testing::Message() << size << " bytes from " << here << " to " << there);
      run(size, here, there, seed += 3);
    }
  }
}

void request_every_size(Channel& channel) {
  const Device device;
  const Area area(device, channel.receive<Reach>());
  const Endpoint end = channel.endpoint(device, {.bytes = 0, .completions = 8});
  const auto remote = channel.receive<Remote>();
  for_each_case([&](u64 size, u64 here, u64 there, u64 seed) {
    const ibv_sge local = part(*area.mr, here, size);
    for (const ibv_wr_opcode opcode : {IBV_WR_SEND, IBV_WR_RDMA_WRITE_WITH_IMM}) {
      fill(area.pages.bytes().subspan(here, size), ++seed);
      channel.meet();
      perform(end.qp.get(), {opcode, local, remote + there});
    }
    area.clear(size);
    perform(end.qp.get(), {IBV_WR_RDMA_READ, local, remote + there});
    EXPECT_TRUE(area.has_only(here, size, seed));
    channel.meet();
  });
}

class EverySize : public testing::TestWithParam<Reach> {};

TEST_P(EverySize, ArrivesExactlyBySendWriteAndRead) {
  Peer peer(request_every_size);
  peer.send(GetParam());
  const Device device;
  const Area area(device, GetParam() == Reach::kThroughDaemon ? Reach::kCopied : GetParam());
  const Endpoint end = peer.endpoint(device, {.bytes = 0, .completions = 8});
  peer.send(Remote::of(*area.mr));
  for_each_case([&](u64 size, u64 /*here*/, u64 there, u64 seed) {
    for (const ibv_wc_opcode opcode : {IBV_WC_RECV, IBV_WC_RECV_RDMA_WITH_IMM}) {
      area.clear(size);
      post_receive(end.qp.get(), part(*area.mr, there, size));
      peer.meet();
      const ibv_wc completion = await_success(end.cq.get());
      EXPECT_EQ(completion.opcode, opcode);
      EXPECT_EQ(completion.byte_len, size);
      EXPECT_TRUE(area.has_only(there, size, ++seed));
    }
    peer.meet();
  });
  EXPECT_TRUE(peer.finish());
}

INSTANTIATE_TEST_SUITE_P(Bytes, EverySize,
                         testing::Values(Reach::kShared, Reach::kCopied, Reach::kThroughDaemon,
                                         Reach::kOnDemand));

// More than a 16-bit counter holds, and inline data makes WQEs of one to three blocks.
constexpr u64 kWrapMessages = 70'000;
constexpr u64 kWrapDepth = 250;
constexpr u64 kSlot = 128;
u64 wrap_size(u64 message) { return message * 37 % (kSlot + 1); }

void send_past_the_wrap(Channel& channel) {
  const Device device;
  const Endpoint end = channel.endpoint(device, {.bytes = 0, .depth = 16});
  std::array<u8, kSlot> data{};
  for (u64 message = 0; message < kWrapMessages; ++message) {
    if (message >= 16) {
      ASSERT_EQ(await_success(end.cq.get()).wr_id, message - 16);
    }
    fill(data, message);
    post(end.qp.get(),
         {.local = {reinterpret_cast<u64>(data.data()), static_cast<u32>(wrap_size(message))},
          .id = message,
          .flags = IBV_SEND_SIGNALED | IBV_SEND_INLINE});
  }
  channel.meet();
}

TEST(Bytes, SurviveTheWrapOfRingsCountersAndPsns) {
  Peer peer(send_past_the_wrap);
  const Device device;
  const Endpoint end = peer.endpoint(device, {.bytes = kWrapDepth * kSlot, .depth = kWrapDepth});
  const auto offer = [&](u64 message) {
    post_receive(end.qp.get(), end.part(message % kWrapDepth * kSlot, kSlot), message);
  };
  for (u64 message = 0; message < kWrapDepth; ++message) offer(message);
  for (u64 message = 0; message < kWrapMessages; ++message) {
    const ibv_wc completion = await_success(end.cq.get());
    ASSERT_EQ(completion.wr_id, message);
    ASSERT_EQ(completion.byte_len, wrap_size(message));
    ASSERT_TRUE(holds(end.bytes(message % kWrapDepth * kSlot, completion.byte_len), message));
    offer(message + kWrapDepth);
  }
  peer.meet();
  EXPECT_TRUE(peer.finish());
}

// Posting a receive rings no doorbell, and nobody polls here until the message has arrived.
TEST(Bytes, ArriveWhileBothProgramsSleep) {
  Peer peer([](Channel& channel) {
    const Device device;
    const Endpoint end = channel.endpoint(device);
    fill(end.pages.bytes(), 5);
    post(end.qp.get(), {.local = end.part(0, 4096)});
    channel.meet();
    channel.meet();
  });
  const Device device;
  const Endpoint end = peer.endpoint(device);
  peer.meet();
  post_receive(end.qp.get(), end.part(0, 4096));
  EXPECT_TRUE(eventually([&] { return holds(end.pages.bytes(), 5); }));
  peer.meet();
  EXPECT_TRUE(peer.finish());
}

}  // namespace
}  // namespace uhca::test
