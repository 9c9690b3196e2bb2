// Sends and counts datagrams, which show whether a route works in one direction alone. It prints
// its LID and QP, and then answers each line of its input:
//   send ROUND LID QP LID QP...   sends the round's number to each, and prints "sent"
//   heard ROUND                   prints the LIDs from which that number has come
#include <iostream>
#include <map>
#include <set>
#include <sstream>
#include <thread>

#include "tests/support/endpoint.h"

namespace uhca::test {
namespace {

constexpr u32 kDepth = 512;  // Both queues have room for a round among so many hosts.
constexpr u64 kSlotBytes = kGrhBytes + sizeof(u64);

class Postman {
 public:
  Postman() {
    connect(inbox_.qp.get(), {});
    connect(outbox_.qp.get(), {});
    for (u32 slot = 0; slot < kDepth; ++slot) offer(slot);
    const QpAddress own = device_.address_of(*inbox_.qp);
    std::cout << own.lid << ' ' << own.qp;
  }

  void send(u64 round, std::istream& addresses) {
    outbox_.word(0) = round;
    std::vector<Owned<ibv_ah>> paths;
    for (QpAddress to; addresses >> to.lid >> to.qp;) {
      ibv_ah* path = paths.emplace_back(device_.create_ah(to.lid)).get();
      post(outbox_.qp.get(),
           {.local = outbox_.part(0, sizeof round), .remote = {0, to.qp}, .ah = path});
    }
    // A hundred postmen that spun here would starve the daemon, which sends what cannot arrive.
    size_t pending = paths.size();
    const auto all_sent = [&] {
      for (; const auto sent = poll(outbox_.cq.get()); --pending) {
        require(sent->status == IBV_WC_SUCCESS, "a send");
      }
      if (pending != 0) std::this_thread::sleep_for(std::chrono::milliseconds(5));
      return pending == 0;
    };
    require(eventually(all_sent), "the sends complete");
    std::cout << "sent";
  }

  void list_senders(u64 round) {
    while (const auto arrival = poll(inbox_.cq.get())) {
      require(arrival->status == IBV_WC_SUCCESS, "a receive");
      senders_[inbox_.word(arrival->wr_id * kSlotBytes + kGrhBytes)].insert(arrival->slid);
      offer(arrival->wr_id);
    }
    for (const u16 lid : senders_[round]) std::cout << lid << ' ';
  }

 private:
  void offer(u64 slot) {
    post_receive(inbox_.qp.get(), inbox_.part(slot * kSlotBytes, kSlotBytes), slot);
  }

  Device device_;
  Endpoint inbox_{device_, {.bytes = kDepth * kSlotBytes, .depth = kDepth, .type = IBV_QPT_UD}};
  Endpoint outbox_{device_, {.depth = kDepth, .type = IBV_QPT_UD}};
  std::map<u64, std::set<u16>> senders_;
};

}  // namespace
}  // namespace uhca::test

int main() try {
  uhca::test::Postman postman;
  // Reading from cin flushes cout.
  for (std::string line; std::cout << '\n' && std::getline(std::cin, line);) {
    std::istringstream words(line);
    std::string verb;
    uhca::u64 round = 0;
    words >> verb >> round;
    verb == "send" ? postman.send(round, words) : postman.list_senders(round);
  }
} catch (const std::exception& error) {
  std::cout << error.what() << '\n';
  return 1;
}
