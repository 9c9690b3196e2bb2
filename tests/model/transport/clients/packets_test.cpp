// The transport in its packet form: under faults, and against the form that passes whole messages.
#include <algorithm>
#include <functional>
#include <random>
#include <set>

#include "tests/model/transport/clients/counters.h"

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

// Each round is a WRITE, a READ of what it wrote, an atomic and a SEND, in a slot of its own.
constexpr u64 kRoundSlots = 4;
constexpr u64 kRoundBytes = 256 * 1024;
constexpr Link kImpatient{.timeout = 10};

u64 round_size(u64 round) { return std::minstd_rand(round * 7919 + 1)() * 31 % (kRoundBytes + 1); }

// The parts of a slot, and after the slots one word for each.
u64 round_offset(u64 round, u64 part) { return (round % kRoundSlots * 3 + part) * kRoundBytes; }
u64 word_offset(u64 round) { return kRoundSlots * 3 * kRoundBytes + round % kRoundSlots * 8; }
constexpr u64 kMixedBytes = kRoundSlots * 3 * kRoundBytes + kPageSize;

void request_mixed(Channel& channel) {
  const Device device;
  const Endpoint end =
      channel.endpoint(device, {.bytes = kMixedBytes, .depth = 4 * kRoundSlots}, kImpatient);
  const auto remote = channel.receive<Remote>();
  const auto rounds = channel.receive<u64>();
  const auto bytes = [&](u64 round, u64 part) {
    return end.bytes(round_offset(round, part), round_size(round));
  };
  for (u64 round = 0; round < rounds + kRoundSlots; ++round) {
    if (const u64 old = round - kRoundSlots; round >= kRoundSlots) {
      for (u64 step = 0; step < 4; ++step)
        ASSERT_EQ(await_success(end.cq.get()).wr_id, 4 * old + step);
      ASSERT_TRUE(holds(bytes(old, 1), old));
      ASSERT_EQ(end.word(word_offset(old)), old);
    }
    if (round >= rounds) continue;
    const auto local = [&](u64 index) {
      return end.part(round_offset(round, index), round_size(round));
    };
    fill(bytes(round, 0), round);
    post(end.qp.get(), {IBV_WR_RDMA_WRITE, local(0), remote + round_offset(round, 0), 4 * round});
    post(end.qp.get(),
         {IBV_WR_RDMA_READ, local(1), remote + round_offset(round, 0), 4 * round + 1});
    post(end.qp.get(), {IBV_WR_ATOMIC_FETCH_AND_ADD, end.part(word_offset(round), 8),
                        remote + word_offset(0), 4 * round + 2, 1});
    post(end.qp.get(), {IBV_WR_SEND_WITH_IMM, local(0), {}, 4 * round + 3, round});
  }
}

// Calls `meanwhile` after each round.
void respond_to_mixed(u64 total_bytes, const std::function<void(u64 round)>& meanwhile) {
  Peer peer(request_mixed);
  const Device device;
  const Endpoint end =
      peer.endpoint(device, {.bytes = kMixedBytes, .depth = kRoundSlots}, kImpatient);
  u64 rounds = 0;
  for (u64 bytes = 0; bytes < total_bytes; ++rounds) bytes += 3 * round_size(rounds);
  const auto offer = [&](u64 round) {
    post_receive(end.qp.get(), end.part(round_offset(round, 2), kRoundBytes));
  };
  for (u64 round = 0; round < kRoundSlots; ++round) offer(round);
  peer.send(end.remote());
  peer.send(rounds);

  for (u64 round = 0; round < rounds; ++round) {
    const ibv_wc completion = await_success(end.cq.get());
    ASSERT_EQ(completion.imm_data, round);
    ASSERT_EQ(completion.byte_len, round_size(round));
    ASSERT_TRUE(holds(end.bytes(round_offset(round, 2), completion.byte_len), round));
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

// Offers 16 MiB of a pattern, with a second key for its first 200 KiB, and reports if it has
// changed.
constexpr u64 kOfferedBytes = 16 << 20;
constexpr u64 kKeyedBytes = 200 << 10;

void offer_memory(Channel& channel) {
  const Device device;
  const Link link{.mtu = IBV_MTU_1024, .reads = channel.receive<u8>()};
  const Endpoint end = channel.endpoint(device, {.bytes = kOfferedBytes}, link);
  fill(end.pages.bytes(), 1);
  const auto start = device.register_memory(end.bytes(0, kKeyedBytes));
  channel.send(std::array{end.remote(), Remote::of(*start)});
  channel.meet();
  EXPECT_TRUE(holds(end.pages.bytes(), 1));
}

struct Visitor {
  explicit Visitor(u8 responder_depth = 16) : end(device, {.bytes = kOfferedBytes}) {
    peer.send(responder_depth);
    peer.connect(device, end.qp.get(), {.mtu = IBV_MTU_1024, .timeout = 10});
    keys = peer.receive<std::array<Remote, 2>>();
  }
  ~Visitor() {
    peer.meet();
    EXPECT_TRUE(peer.finish());
  }

  Peer peer{offer_memory};
  Device device;
  Endpoint end;
  std::array<Remote, 2> keys;
};

TEST_F(Packets, AMessageThatOverrunsEitherKeyMovesNoByteInEitherForm) {
  for (const bool packets : {false, true}) {
    if (packets) delay_packets();
    for (const ibv_wr_opcode opcode : {IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ}) {
      for (const bool local : {false, true}) {
        SCOPED_TRACE(testing::Message()
                     << "packets " << packets << ", opcode " << opcode << ", local " << local);
        const Visitor visitor;
        const Endpoint& end = visitor.end;
        const auto start = visitor.device.register_memory(end.bytes(0, kKeyedBytes));
        post(end.qp.get(),
             {opcode, part(local ? *start : *end.mr, 0, 256 << 10), visitor.keys[local ? 0 : 1]});
        EXPECT_EQ(await(end.cq.get()).status, local ? IBV_WC_LOC_PROT_ERR : IBV_WC_REM_ACCESS_ERR);
        EXPECT_EQ(std::ranges::count(end.bytes(0, kKeyedBytes), 0), kKeyedBytes);
      }
    }
  }
}

TEST_F(Packets, ALongReadIsExactUnderEveryFault) {
  spoil_packets();
  const Visitor visitor;
  perform(visitor.end.qp.get(),
          {IBV_WR_RDMA_READ, visitor.end.part(0, kOfferedBytes), visitor.keys[0]});
  EXPECT_TRUE(holds(visitor.end.pages.bytes(), 1));
}

TEST_F(Packets, MoreReadsThanMaxDestRdAtomicAreAnInvalidRequest) {
  uhca({"link", "fault", "host1:1", "--duplicate", "100%"});
  for (const u8 depth : {2, 4}) {
    const Visitor visitor(depth);
    ibv_sge local = visitor.end.part(0, 8);
    std::array<ibv_send_wr, 4> reads{};
    for (ibv_send_wr& read : reads) {
      read = {.next = &read == &reads.back() ? nullptr : &read + 1,
              .sg_list = &local,
              .num_sge = 1,
              .opcode = IBV_WR_RDMA_READ,
              .send_flags = IBV_SEND_SIGNALED};
      read.wr.rdma = {visitor.keys[0].address, visitor.keys[0].rkey};
    }
    ibv_send_wr* refused = nullptr;
    must(ibv_post_send(visitor.end.qp.get(), reads.data(), &refused));
    for (u8 read = 0; read < depth; ++read) await_success(visitor.end.cq.get());
    if (depth < reads.size()) {
      EXPECT_EQ(await(visitor.end.cq.get()).status, IBV_WC_REM_INV_REQ_ERR);
    }
  }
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
constexpr u64 kProgramLength = 400;
constexpr u64 kProgramSlots = 48;
constexpr u64 kProgramSlot = 40'000;
constexpr u64 kProgramBytes = align_up((kProgramSlots + 1) * kProgramSlot, kPageSize);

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

  const u64 start = (fetches ? 1 + index % kProgramSlots : 0) * kProgramSlot + random() % 100;
  const u64 split = choice >= 5 || size < 2 || random() % 4 != 0 ? 0 : 1 + random() % (size - 1);
  std::array list{machine.part(start, size - split), machine.part(start + size + 5, split)};
  switch (random() % 2000) {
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
    const u64 fast_before = fast_messages(*machine.qp);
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
    channel.send(fast_messages(*machine.qp) - fast_before);
  }
}

// Adds the messages that took the fast path to `fast`.
std::vector<std::array<Digest, 2>> outcomes(u32 programs, u64& fast) {
  Peer peer(run_programs);
  const Device device;
  std::vector<std::array<Digest, 2>> results;
  for (u32 seed = 1; seed <= programs; ++seed) {
    peer.send(seed);
    const Endpoint machine = start_machine(device, peer, seed);
    for (u64 slot = 1; slot <= kProgramLength; ++slot) {
      const u64 room = seed % 7 == 0 && slot == 90 ? 3 : kProgramSlot;
      post_receive(machine.qp.get(), machine.part((1 + slot % kProgramSlots) * kProgramSlot, room),
                   slot);
    }
    peer.send(machine.remote());
    const auto theirs = peer.receive<Digest>();
    fast += peer.receive<u64>();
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
  u64 fast = 0;
  const auto whole = outcomes(programs, fast);
  EXPECT_GT(std::exchange(fast, 0), programs * kProgramLength / 5);
  delay_packets();
  const auto packets = outcomes(programs, fast);
  EXPECT_EQ(fast, 0U);
  for (u32 i = 0; i < programs; ++i) {
    EXPECT_TRUE(whole[i][0] == packets[i][0]) << "the requester, with seed " << i + 1;
    EXPECT_TRUE(whole[i][1] == packets[i][1]) << "the responder, with seed " << i + 1;
  }
}

}  // namespace
}  // namespace uhca::test
