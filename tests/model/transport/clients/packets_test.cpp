// The transport in its packet form: under faults, and against the form that passes whole messages.
#include <algorithm>
#include <functional>
#include <random>
#include <set>

#include "tests/support/peer.h"

namespace uhca::test {
namespace {

class Packets : public testing::Test {
 protected:
  void TearDown() override { clear_fault(); }

  static void clear_fault() { uhca({"link", "fault", "host1:1", "--clear"}); }
  static void delay_packets() { uhca({"link", "fault", "host1:1", "--delay", "1us"}); }
  static void spoil_packets() {
    uhca({"link", "fault", "host1:1", "--drop", "1%", "--corrupt", "1%", "--duplicate", "1%",
          "--reorder", "1%", "--seed", "7"});
  }
};

// Each round is a WRITE, a READ of what it wrote, an atomic and a SEND, in a lane of its own.
constexpr u64 kLanes = 4;
constexpr u64 kLaneBytes = 256 * 1024;
constexpr Link kImpatient{.timeout = 10};

u64 round_size(u64 round) { return std::minstd_rand(round * 7919 + 1)() * 31 % (kLaneBytes + 1); }

// The parts of a lane, and after the lanes one word for each.
u64 lane_offset(u64 round, u64 part) { return (round % kLanes * 3 + part) * kLaneBytes; }
u64 word_offset(u64 round) { return kLanes * 3 * kLaneBytes + round % kLanes * 8; }
constexpr u64 kMixedBytes = kLanes * 3 * kLaneBytes + kPageSize;

void request_mixed(Channel& channel) {
  const Device device;
  const Endpoint end =
      channel.endpoint(device, {.bytes = kMixedBytes, .depth = 4 * kLanes}, kImpatient);
  const auto remote = channel.receive<Remote>();
  const auto rounds = channel.receive<u64>();
  const auto bytes = [&](u64 round, u64 part) {
    return end.bytes(lane_offset(round, part), round_size(round));
  };
  for (u64 round = 0; round < rounds + kLanes; ++round) {
    if (const u64 old = round - kLanes; round >= kLanes) {
      for (u64 step = 0; step < 4; ++step)
        ASSERT_EQ(await_success(end.cq.get()).wr_id, 4 * old + step);
      ASSERT_TRUE(holds(bytes(old, 1), old));
      ASSERT_EQ(end.word(word_offset(old)), old);
    }
    if (round >= rounds) continue;
    const auto local = [&](u64 index) {
      return end.part(lane_offset(round, index), round_size(round));
    };
    fill(bytes(round, 0), round);
    post(end.qp.get(), {IBV_WR_RDMA_WRITE, local(0), remote + lane_offset(round, 0), 4 * round});
    post(end.qp.get(), {IBV_WR_RDMA_READ, local(1), remote + lane_offset(round, 0), 4 * round + 1});
    post(end.qp.get(), {IBV_WR_ATOMIC_FETCH_AND_ADD, end.part(word_offset(round), 8),
                        remote + word_offset(0), 4 * round + 2, 1});
    post(end.qp.get(), {IBV_WR_SEND_WITH_IMM, local(0), {}, 4 * round + 3, round});
  }
}

// Calls `meanwhile` after each round.
void respond_to_mixed(u64 total_bytes, const std::function<void(u64 round)>& meanwhile) {
  Peer peer(request_mixed);
  const Device device;
  const Endpoint end = peer.endpoint(device, {.bytes = kMixedBytes, .depth = kLanes}, kImpatient);
  u64 rounds = 0;
  for (u64 bytes = 0; bytes < total_bytes; ++rounds) bytes += 3 * round_size(rounds);
  const auto offer = [&](u64 round) {
    post_receive(end.qp.get(), end.part(lane_offset(round, 2), kLaneBytes));
  };
  for (u64 round = 0; round < kLanes; ++round) offer(round);
  peer.send(end.remote());
  peer.send(rounds);

  for (u64 round = 0; round < rounds; ++round) {
    const ibv_wc completion = await_success(end.cq.get());
    ASSERT_EQ(completion.imm_data, round);
    ASSERT_EQ(completion.byte_len, round_size(round));
    ASSERT_TRUE(holds(end.bytes(lane_offset(round, 2), completion.byte_len), round));
    offer(round);
    meanwhile(round);
  }
  EXPECT_TRUE(peer.finish());
  EXPECT_EQ(end.word(word_offset(0)), rounds);
}

TEST_F(Packets, ReliableTrafficIsExactUnderEveryFault) {
  spoil_packets();
  respond_to_mixed(setting("UHCA_TEST_MIB", 1024) << 20, [](u64) {});
}

TEST_F(Packets, AQpChangesFormInMidStream) {
  respond_to_mixed(u64{64} << 20, [](u64 round) {
    if (round % 16 == 5) spoil_packets();
    if (round % 16 == 13) clear_fault();
  });
}

constexpr u64 kUnreliableMessages = 1000;
u64 unreliable_size(ibv_qp_type type) { return type == IBV_QPT_UD ? 1000 : 5000; }

void send_unreliably(Channel& channel) {
  const auto type = channel.receive<ibv_qp_type>();
  const Device device;
  const Endpoint end =
      channel.endpoint(device, {.bytes = 2 * kPageSize, .type = type}, {.mtu = IBV_MTU_1024});
  const auto receiver = channel.receive<QpAddress>();
  const auto ah = device.create_ah(receiver.lid);
  for (u64 message = 0; message < kUnreliableMessages; ++message) {
    fill(end.pages.bytes(), message);
    perform(end.qp.get(), {.opcode = IBV_WR_SEND_WITH_IMM,
                           .local = end.part(0, unreliable_size(type)),
                           .remote = {.rkey = receiver.qp},
                           .operand = message,
                           .ah = type == IBV_QPT_UD ? ah.get() : nullptr});
  }
}

TEST_F(Packets, UnreliableMessagesArriveWholeOrNotAtAll) {
  constexpr u64 kReceives = 2 * kUnreliableMessages;
  constexpr u64 kRoom = 2 * kPageSize;
  spoil_packets();
  for (const ibv_qp_type type : {IBV_QPT_UC, IBV_QPT_UD}) {
    Peer peer(send_unreliably);
    peer.send(type);
    const Device device;
    const Endpoint end =
        peer.endpoint(device, {.bytes = kReceives * kRoom, .depth = kReceives, .type = type},
                      {.mtu = IBV_MTU_1024});
    for (u64 slot = 0; slot < kReceives; ++slot)
      post_receive(end.qp.get(), end.part(slot * kRoom, kRoom), slot);
    peer.send(device.address_of(*end.qp));
    ASSERT_TRUE(peer.finish());

    std::set<u32> arrived;
    const u64 header = type == IBV_QPT_UD ? kGrhBytes : 0;
    while (const auto completion = poll(end.cq.get())) {
      ASSERT_EQ(completion->status, IBV_WC_SUCCESS);
      ASSERT_EQ(completion->byte_len, header + unreliable_size(type));
      ASSERT_TRUE(holds(end.bytes(completion->wr_id * kRoom + header, unreliable_size(type)),
                        completion->imm_data));
      arrived.insert(completion->imm_data);
    }
    EXPECT_GT(arrived.size(), kUnreliableMessages / 2);
    EXPECT_LT(arrived.size(), kUnreliableMessages);
  }
}

// A random program. Sources and destinations are apart, and an operation that depends on a READ or
// an atomic is fenced, so that the specification allows one outcome only.
constexpr u64 kProgramLength = 48;
constexpr u64 kProgramSlot = 40'000;
constexpr u64 kProgramBytes = align_up((kProgramLength + 1) * kProgramSlot, kPageSize);

struct Digest {
  u64 completions = 0;
  u64 memory = 0;
  u64 count = 0;

  void add(const ibv_wc& completion) {
    const bool good = completion.status == IBV_WC_SUCCESS;
    const bool immediate = good && (completion.wc_flags & IBV_WC_WITH_IMM) != 0;
    for (const u64 field :
         std::array<u64, 5>{completion.wr_id, completion.status, good ? raw(completion.opcode) : 0U,
                            good ? completion.byte_len : 0, immediate ? completion.imm_data : 0}) {
      completions = completions * 1000003 + field;
    }
    ++count;
  }
  void add(ConstBytes bytes) {
    memory =
        std::hash<std::string_view>()({reinterpret_cast<const char*>(bytes.data()), bytes.size()});
  }
  bool operator==(const Digest&) const = default;
};

Endpoint start_machine(const Device& device, Channel& channel, u32 seed) {
  Endpoint machine(device, {kProgramBytes, kProgramLength, 2 * kProgramLength,
                            seed % 5 == 0 ? IBV_QPT_UC : IBV_QPT_RC});
  fill(machine.pages.bytes(), seed);
  channel.connect(device, machine.qp.get(),
                  {.mtu = static_cast<ibv_mtu>(IBV_MTU_256 + seed / 5 % 5)});
  return machine;
}

void post_random(const Endpoint& machine, Remote remote, u64 index, std::mt19937& random) {
  constexpr std::array kOpcodes{IBV_WR_SEND,
                                IBV_WR_SEND_WITH_IMM,
                                IBV_WR_RDMA_WRITE,
                                IBV_WR_RDMA_WRITE_WITH_IMM,
                                IBV_WR_RDMA_READ,
                                IBV_WR_ATOMIC_FETCH_AND_ADD,
                                IBV_WR_ATOMIC_CMP_AND_SWP};
  const bool reliable = machine.qp->qp_type == IBV_QPT_RC;
  const size_t choice = random() % (reliable ? 7 : 4);
  const bool fetches = choice >= 4;
  const bool last = index + 1 == kProgramLength;
  const u64 size = choice >= 5 ? 8 : random() % (u64{1} << random() % 16);
  Work work{.opcode = kOpcodes[choice],
            .remote = remote + align_down(random() % (kProgramSlot - size), choice >= 5 ? 8 : 1),
            .id = index,
            .operand = random(),
            .swap = random(),
            .flags = (last || random() % 2 == 0 ? raw(IBV_SEND_SIGNALED) : 0U) |
                     (reliable ? raw(IBV_SEND_FENCE) : 0U)};
  if (!fetches && size <= 128 && random() % 2 == 0) work.flags |= IBV_SEND_INLINE;

  const u64 start = (fetches ? index + 1 : 0) * kProgramSlot + random() % 100;
  const u64 split = choice >= 5 || size < 2 ? 0 : 1 + random() % (size - 1);
  std::array list{machine.part(start, size - split), machine.part(start + size + 5, split)};
  switch (random() % 300) {
    case 0:
      work.remote.rkey ^= 0x100000;
      break;
    case 1:
      work.remote.address += kProgramBytes;
      break;
    case 2:
      list[split != 0 ? 1 : 0].lkey ^= 0x100000;
      break;
    default:
      break;
  }
  post(machine.qp.get(), work, std::span(list).first(size == 0 ? 0 : split == 0 ? 1 : 2));
}

void run_programs(Channel& channel) {
  const Device device;
  while (const auto seed = channel.receive<u32>()) {
    const Endpoint machine = start_machine(device, channel, seed);
    const auto remote = channel.receive<Remote>();
    std::mt19937 random(seed);
    for (u64 index = 0; index < kProgramLength; ++index)
      post_random(machine, remote, index, random);
    Digest digest;
    ibv_wc completion{};
    do {
      completion = await(machine.cq.get());
      digest.add(completion);
    } while (completion.wr_id + 1 != kProgramLength);
    digest.add(machine.pages.bytes());
    channel.send(digest);
  }
}

std::vector<std::array<Digest, 2>> outcomes(u32 programs) {
  Peer peer(run_programs);
  const Device device;
  std::vector<std::array<Digest, 2>> results;
  for (u32 seed = 1; seed <= programs; ++seed) {
    peer.send(seed);
    const Endpoint machine = start_machine(device, peer, seed);
    for (u64 slot = 1; slot <= kProgramLength; ++slot) {
      const u64 room = seed % 7 == 0 && slot == 9 ? 3 : kProgramSlot;
      post_receive(machine.qp.get(), machine.part(slot * kProgramSlot, room), slot);
    }
    peer.send(machine.remote());
    const auto theirs = peer.receive<Digest>();
    if (machine.qp->qp_type == IBV_QPT_UC) usleep(100'000);  // nothing tells when it has arrived
    must(move_to(machine.qp.get(), IBV_QPS_ERR));
    Digest ours;
    while (ours.count < kProgramLength) ours.add(await(machine.cq.get()));
    ours.add(machine.pages.bytes());
    results.push_back({theirs, ours});
  }
  peer.send(u32{0});
  EXPECT_TRUE(peer.finish());
  return results;
}

TEST_F(Packets, RandomProgramsEndAlikeInBothForms) {
  const u32 programs = setting("UHCA_TEST_PROGRAMS", 50);
  const auto whole = outcomes(programs);
  delay_packets();
  const auto packets = outcomes(programs);
  for (u32 i = 0; i < programs; ++i) {
    EXPECT_TRUE(whole[i][0] == packets[i][0]) << "the requester, with seed " << i + 1;
    EXPECT_TRUE(whole[i][1] == packets[i][1]) << "the responder, with seed " << i + 1;
  }
}

}  // namespace
}  // namespace uhca::test
