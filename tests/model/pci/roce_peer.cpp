// usage: roce_peer OWN-IP PEER-IP SEED ACK-TIMEOUT clean|lossy
// One end of a RoCEv2 conversation, on stock libibverbs alone. The two ends exchange lines that
// begin with "@peer" on standard input and output. Both at once post a long mixture of every RC
// request, and then send datagrams. Each knows the other's plan, and so checks all of its memory.
#include <arpa/inet.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <iostream>
#include <random>

#include "tests/support/endpoint.h"

namespace uhca::test {
namespace {

constexpr u32 kRequests = 280;
constexpr u32 kInFlight = 12;
constexpr u32 kDatagrams = 100;
constexpr u32 kPathMtu = 1024;
constexpr u64 kArea = 4 << 20;
// The memory has these areas. A request uses the same offset at both of its ends.
constexpr u64 kSource = 0;
constexpr u64 kLanding = kArea;      // The peer's SENDs and WRITEs arrive here.
constexpr u64 kFetched = 2 * kArea;  // Our READs and atomics put their results here.
constexpr u64 kCounter = 3 * kArea;

u64 trade(u64 ours) {
  std::cout << "@peer " << ours << '\n' << std::flush;
  std::string mark;
  u64 theirs = 0;
  require(static_cast<bool>(std::cin >> mark >> theirs), "hearing from the other end");
  return theirs;
}

ibv_gid parse_gid(const std::string& address) {
  ibv_gid gid{};
  const std::string mapped = address.contains(':') ? address : "::ffff:" + address;
  require(inet_pton(AF_INET6, mapped.c_str(), gid.raw) == 1, "reading an address");
  return gid;
}

bool same(const ibv_gid& a, const ibv_gid& b) { return std::ranges::equal(a.raw, b.raw); }

struct Step {
  bool is_atomic() const {
    return opcode == IBV_WR_ATOMIC_FETCH_AND_ADD || opcode == IBV_WR_ATOMIC_CMP_AND_SWP;
  }
  bool fetches() const { return is_atomic() || opcode == IBV_WR_RDMA_READ; }
  bool is_send() const { return opcode == IBV_WR_SEND || opcode == IBV_WR_SEND_WITH_IMM; }
  bool has_immediate() const {
    return opcode == IBV_WR_SEND_WITH_IMM || opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
  }

  ibv_wr_opcode opcode;
  u64 offset = 0;
  u32 length = 0;
  u64 operand = 0;
  u64 swap = 0;
  u64 original = 0;  // An atomic finds this in the counter.
};

struct Plan {
  Plan(u64 seed, bool is_lossy) : seed(seed) {
    constexpr std::array kOpcodes{IBV_WR_SEND,
                                  IBV_WR_SEND_WITH_IMM,
                                  IBV_WR_RDMA_WRITE_WITH_IMM,
                                  IBV_WR_RDMA_WRITE,
                                  IBV_WR_RDMA_READ,
                                  IBV_WR_ATOMIC_FETCH_AND_ADD,
                                  IBV_WR_ATOMIC_CMP_AND_SWP};
    // Their count is prime to that of the opcodes, so each opcode meets each length and padding.
    constexpr std::array<u32, 13> kLengths{
        0, 1, 2, 3, 4, 61, kPathMtu - 1, kPathMtu, kPathMtu + 1, 2 * kPathMtu, 4098, 9003, 70'001};
    std::mt19937_64 random(seed);
    for (u32 i = 0; i < kRequests; ++i)
      steps.push_back({kOpcodes[i % kOpcodes.size()], 0, kLengths[i % kLengths.size()]});
    std::ranges::shuffle(steps, random);
    for (u64 next = 0; Step & step : steps) {
      step.operand = random();
      step.swap = random();
      step.original = counter;
      if (step.is_atomic()) step.length = sizeof(u64);
      // Linux 6.12's rxe cannot repeat a READ that is empty, or that follows an empty WRITE or
      // READ.
      if (is_lossy && !step.is_send() && step.length == 0) step.length = 7;
      step.offset = step.is_atomic() ? align_up(next, sizeof(u64)) : next;
      next = step.offset + step.length + 5;  // Padding that is written would show in the gap.
      if (step.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) counter += step.operand;
      if (step.opcode == IBV_WR_ATOMIC_CMP_AND_SWP && random() % 2 == 0)
        step.operand = std::exchange(counter, step.swap);
    }
  }

  u64 seed;
  std::vector<Step> steps;
  u64 counter = 0;  // The plan leaves this in the peer's counter.
};

class RoceEnd {
 public:
  RoceEnd(const std::string& own, const std::string& peer, u64 seed, bool is_lossy)
      : is_lossy_(is_lossy),
        ours_(2 * seed + (own < peer ? 1 : 0), is_lossy),
        theirs_(ours_.seed ^ 1, is_lossy) {
    path_.grh.dgid = parse_gid(peer);
    ibv_gid_entry entry{};
    while (ibv_query_gid_ex(device_.context(), 1, path_.grh.sgid_index, &entry, 0) != 0 ||
           entry.gid_type != IBV_GID_TYPE_ROCE_V2 || !same(entry.gid, parse_gid(own))) {
      require(++path_.grh.sgid_index < 32, "finding our address in the GID table");
    }
  }

  void converse(u8 timeout) {
    const Endpoint end(device_, {kCounter + kPageSize, kRequests, 2 * kRequests});
    fill(end.bytes(kSource, kArea), ours_.seed);
    const Remote remote{trade(end.remote().address), static_cast<u32>(trade(end.mr->rkey))};
    join(end, {.mtu = IBV_MTU_1024, .timeout = timeout, .rnr_timer = 18, .reads = 4});
    trade(0);

    u32 posted = 0;
    for (; posted < kInFlight; ++posted) request(end, remote, posted);
    usleep(50'000);  // The peer's first SEND meets an RNR NAK meanwhile.
    std::vector<const Step*> receives;
    for (const Step& step : theirs_.steps) {
      if (!step.is_send() && !step.has_immediate()) continue;
      const u32 room = step.is_send() ? step.length + 5 : 0;
      post_receive(end.qp.get(), end.part(kLanding + step.offset, room), receives.size());
      receives.push_back(&step);
    }
    for (size_t done = 0, received = 0; done < kRequests || received < receives.size();) {
      const ibv_wc completion = await_success(end.cq.get());
      if ((completion.opcode & IBV_WC_RECV) != 0) {
        require(completion.wr_id == received, "receiving in order");
        check_receive(completion, *receives.at(received++));
        continue;
      }
      require(completion.wr_id == done++, "completing in order");
      if (posted < kRequests) request(end, remote, posted++);
    }
    trade(0);  // The peer may still need our ACKs until then.
    check_memory(end);
    std::cout << kRequests << " requests are right\n";
  }

  void trade_datagrams() {
    constexpr u64 kSlot = kGrhBytes + kPathMtu;
    const auto length_of = [](u32 number) { return number * kPathMtu / (kDatagrams - 1); };
    const Endpoint end(device_, {kSlot * (kDatagrams + 2), kDatagrams, 2 * kDatagrams, IBV_QPT_UD});
    fill(end.bytes(0, 2 * kSlot), ours_.seed);
    const Data expected = pattern(2 * kSlot, theirs_.seed);
    const u32 peer = join(end, {});
    for (u32 slot = 2; slot < kDatagrams + 2; ++slot)
      post_receive(end.qp.get(), end.part(slot * kSlot, kSlot), slot);
    const Owned<ibv_ah> ah(ibv_create_ah(device_.pd(), &path_), ibv_destroy_ah);
    require(ah != nullptr, "ibv_create_ah");
    trade(0);
    for (u32 number = 0; number < kDatagrams; ++number) {
      post(end.qp.get(), {.opcode = IBV_WR_SEND_WITH_IMM,
                          .local = end.part(number, length_of(number)),
                          .remote = {0, peer},
                          .operand = number,
                          .ah = ah.get()});
    }

    const u32 least = is_lossy_ ? kDatagrams * 9 / 10 : kDatagrams;
    for (u32 sent = 0, received = 0, next = 0; sent < kDatagrams || received < least;) {
      ibv_wc completion = await_success(end.cq.get());
      if (completion.opcode != IBV_WC_RECV) {
        ++sent;
        continue;
      }
      const u32 number = completion.imm_data;
      require(number >= next && number < kDatagrams, "receiving each datagram once, in order");
      require(completion.src_qp == peer && completion.byte_len == kGrhBytes + length_of(number),
              "telling a datagram's sender and length");
      const Bytes slot = end.bytes(completion.wr_id * kSlot, completion.byte_len);
      require(std::ranges::equal(slot.subspan(kGrhBytes),
                                 ConstBytes(expected).subspan(number, length_of(number))),
              "delivering a datagram's bytes");
      ibv_ah_attr back{};
      must(ibv_init_ah_from_wc(device_.context(), 1, &completion,
                               reinterpret_cast<ibv_grh*>(slot.data()), &back),
           "reading a datagram's IP header");
      require(same(back.grh.dgid, path_.grh.dgid) && back.grh.sgid_index == path_.grh.sgid_index,
              "finding the way back");
      next = number + 1;
      ++received;
    }
    trade(0);
    std::cout << "datagrams are right\n";
  }

 private:
  // Returns the number of the peer's QP.
  u32 join(const Endpoint& end, const Link& link) const {
    const u32 peer = trade(end.qp->qp_num);
    for (const ibv_qp_state state : {IBV_QPS_RTR, IBV_QPS_RTS}) {
      auto [attributes, mask] = transition(*end.qp, state, {.qp = peer}, link);
      attributes.ah_attr = path_;
      must(ibv_modify_qp(end.qp.get(), &attributes, mask), "ibv_modify_qp");
    }
    return peer;
  }

  void request(const Endpoint& end, Remote remote, u32 number) const {
    const Step& step = ours_.steps[number];
    const u64 here = (step.fetches() ? kFetched : kSource) + step.offset;
    const u64 there =
        step.is_atomic() ? kCounter : (step.fetches() ? kSource : kLanding) + step.offset;
    post(end.qp.get(), {step.opcode, end.part(here, step.length), remote + there, number,
                        step.operand, step.swap});
  }

  static void check_receive(const ibv_wc& completion, const Step& step) {
    require(completion.opcode == (step.is_send() ? IBV_WC_RECV : IBV_WC_RECV_RDMA_WITH_IMM) &&
                completion.byte_len == step.length,
            "telling a message's kind and length");
    require(((completion.wc_flags & IBV_WC_WITH_IMM) != 0) == step.has_immediate() &&
                (!step.has_immediate() || completion.imm_data == static_cast<u32>(step.operand)),
            "delivering an immediate");
  }

  void check_memory(const Endpoint& end) const {
    const Data source = pattern(kArea, theirs_.seed);
    Data landing(kArea);
    Data fetched(kArea);
    for (const Step& step : theirs_.steps) {
      if (!step.fetches()) std::memcpy(&landing[step.offset], &source[step.offset], step.length);
    }
    for (const Step& step : ours_.steps) {
      const u8* from = step.is_atomic() ? bytes_of(step.original).data() : &source[step.offset];
      if (step.fetches()) std::memcpy(&fetched[step.offset], from, step.length);
    }
    require(holds(end.bytes(kSource, kArea), ours_.seed), "leaving the source alone");
    require(std::memcmp(landing.data(), end.bytes(kLanding, kArea).data(), kArea) == 0,
            "delivering the bytes of SENDs and WRITEs");
    require(std::memcmp(fetched.data(), end.bytes(kFetched, kArea).data(), kArea) == 0,
            "fetching the bytes of READs and atomics");
    require(end.word(kCounter) == theirs_.counter, "executing each atomic once");
  }

  Device device_;
  bool is_lossy_;
  Plan ours_;
  Plan theirs_;
  ibv_ah_attr path_{.grh = {.hop_limit = 64}, .is_global = 1, .port_num = 1};
};

}  // namespace
}  // namespace uhca::test

int main(int argc, char** argv) try {
  alarm(300);
  uhca::test::require(argc == 6, "reading five arguments");
  uhca::test::RoceEnd end(argv[1], argv[2], std::stoull(argv[3]),
                          std::string_view(argv[5]) == "lossy");
  end.converse(std::stoi(argv[4]));
  end.trade_datagrams();
} catch (const std::exception& error) {
  std::cerr << "roce_peer: " << error.what() << '\n';
  return 1;
}
