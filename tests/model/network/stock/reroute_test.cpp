// Runs on host7 of fat-tree:4,2, whose two ways to host1 are the cables at leaf3:3 and leaf3:4.
#include <future>

#include "tests/support/peer.h"

namespace uhca::test {
namespace {

constexpr u64 kMessages = 96;
constexpr u64 kMessageBytes = 100'000;
constexpr Link kPatientLink{.timeout = 18};

Bytes message_in(const Pages& pages, u64 index) {
  return pages.bytes().subspan(index * kMessageBytes, kMessageBytes);
}

void receive_in_order(Channel& channel) {
  const Device device;
  const Endpoint end = channel.endpoint(
      device, {.bytes = kMessages * kMessageBytes, .depth = kMessages}, kPatientLink);
  for (u64 i = 0; i < kMessages; ++i)
    post_receive(end.qp.get(), end.part(i * kMessageBytes, kMessageBytes), i);
  channel.meet();
  channel.meet();
  for (u64 i = 0; i < kMessages; ++i) {
    ASSERT_EQ(await_success(end.cq.get()).wr_id, i);
    ASSERT_TRUE(holds(message_in(end.pages, i), i));
  }
}

TEST(Reroute, ATransferEndsIntactWhicheverSpineItUsed) {
  Peer peer(receive_in_order);
  const Device device;
  const Endpoint end =
      peer.endpoint(device, {.bytes = kMessages * kMessageBytes, .depth = kMessages}, kPatientLink);
  peer.meet();
  // With a delay on both cables, the one that is pulled has packets on it.
  uhca({"link", "fault", "leaf3:3", "leaf3:4", "--delay", "10ms"});
  for (u64 third = 0; third < 3; ++third) {
    for (u64 i = third * kMessages / 3; i < (third + 1) * kMessages / 3; ++i) {
      fill(message_in(end.pages, i), i);
      post(end.qp.get(), {IBV_WR_SEND, end.part(i * kMessageBytes, kMessageBytes)});
    }
    if (third < 2) uhca({"link", "down", third == 0 ? "leaf3:3" : "leaf3:4"});
    if (third == 1) uhca({"link", "up", "leaf3:3"});
    for (u64 i = 0; i < kMessages / 3; ++i) await_success(end.cq.get());
  }
  peer.meet();
  EXPECT_TRUE(peer.finish());
}

// It checks every message of a stream that has no fixed length, up to an empty one.
void receive_stream(Channel& channel) {
  const Device device;
  const Endpoint end = channel.endpoint(
      device, {.bytes = kMessages * kMessageBytes, .depth = kMessages}, kPatientLink);
  const auto post_slot = [&](u64 slot) {
    post_receive(end.qp.get(), end.part(slot * kMessageBytes, kMessageBytes), slot);
  };
  for (u64 slot = 0; slot < kMessages; ++slot) post_slot(slot);
  channel.meet();
  for (u64 i = 0; await_success(end.cq.get()).byte_len != 0; ++i) {
    ASSERT_TRUE(holds(message_in(end.pages, i % kMessages), i)) << "message " << i;
    post_slot(i % kMessages);
  }
  channel.meet();
}

// Whichever spine the stream uses, it is rebooted or switched off under it.
TEST(Reboot, AStreamGoesOnWithEveryByteRight) {
  constexpr u64 kInFlight = 8;
  Peer peer(receive_stream);
  const Device device;
  const Endpoint end =
      peer.endpoint(device, {.bytes = kMessages * kMessageBytes, .depth = kMessages}, kPatientLink);
  peer.meet();
  u64 sent = 0;
  const auto send_batch = [&] {
    for (u64 i = 0; i < kInFlight; ++i, ++sent) {
      fill(message_in(end.pages, i), sent);
      post(end.qp.get(), {IBV_WR_SEND, end.part(i * kMessageBytes, kMessageBytes)});
    }
    for (u64 i = 0; i < kInFlight; ++i) await_success(end.cq.get());
  };
  const auto stream_during = [&](const char* action, const char* spine) {
    const auto command = std::async(std::launch::async, [&] { uhca({"node", action, spine}); });
    while (command.wait_for(std::chrono::seconds(0)) != std::future_status::ready) send_batch();
    send_batch();
  };
  for (const bool as_packets : {false, true}) {
    if (as_packets) uhca({"link", "fault", "leaf3:3", "leaf3:4", "--delay", "1ms"});
    for (const char* spine : {"spine0", "spine1"}) {
      for (const char* action : {"reboot", "off", "on"}) stream_during(action, spine);
    }
  }
  post(end.qp.get(), {IBV_WR_SEND, end.part(0, 0)});
  await_success(end.cq.get());
  peer.meet();
  EXPECT_TRUE(peer.finish());
}

}  // namespace
}  // namespace uhca::test
