// A SEND to memory that is not shared may wait in shared memory for the receiver's next poll. The
// programs cannot tell, except that the sender needs no system call.
#include <poll.h>

#include <algorithm>
#include <csignal>

#include "tests/model/memory/inbox.h"
#include "tests/support/holdings.h"

namespace uhca::test {
namespace {

std::vector<Message> expect_many(Inbox& inbox, u32 count, u32 size = 300) {
  std::vector<Message> messages;
  messages.reserve(count);
  for (u32 index = 0; index < count; ++index) messages.push_back(inbox.expect(size + index));
  return messages;
}

std::vector<Message> deliver_many(Inbox& inbox, u32 count) {
  std::vector<Message> messages = expect_many(inbox, count);
  inbox.deliver(messages);
  return messages;
}

bool have_arrived(const std::vector<Message>& messages) {
  return std::ranges::all_of(messages, &Message::has_arrived);
}

class EachKind : public testing::TestWithParam<InboxKind> {};

TEST_P(EachKind, NeedsNeitherTheSendersSystemCallNorTheDaemon) {
  const pid_t daemon = daemon_pid();
  Inbox inbox(GetParam());
  inbox.deny_the_sender_copies();
  const Pause pause(daemon);
  const std::vector messages{inbox.expect(33, 0), inbox.expect(1024, 0), inbox.expect(500, 1)};
  inbox.deliver(messages);
  inbox.check_one_poll(messages);
  EXPECT_FALSE(pause.is_over()) << "the messages waited for the daemon";
}

TEST_P(EachKind, OnePollFindsEverySizeAndBothQpsInOrder) {
  Inbox inbox(GetParam());
  std::vector<u32> sizes{33, 8, 100, 0, 64, 32, 1000, 65, 1};
  if (GetParam().threaded) sizes.insert(sizes.end(), {4096, 700, 4095});
  if (GetParam().threaded && GetParam().type != IBV_QPT_UD) {
    sizes.insert(sizes.end(), {4097, 100'000, 50, 16'000, 16'384, 16'385, 40, 300'000, 900});
  }
  for (const u32 run : {1, 3}) {
    std::vector<Message> messages;
    messages.reserve(sizes.size());
    for (const u32 size : sizes) messages.push_back(inbox.expect(size, messages.size() / run % 2));
    inbox.deliver(messages);
    inbox.check_one_poll(messages);
  }
}

TEST_P(EachKind, AReceiverThatNeverPollsGetsTheBytes) {
  Inbox inbox(GetParam());
  const std::vector<Message> messages = deliver_many(inbox, 5);
  EXPECT_TRUE(soon([&] { return have_arrived(messages); }));
  inbox.check_one_poll(messages);
}

INSTANTIATE_TEST_SUITE_P(Staging, EachKind,
                         testing::Values(InboxKind{}, InboxKind{.srq = true},
                                         InboxKind{.threaded = false},
                                         InboxKind{.type = IBV_QPT_UC},
                                         InboxKind{.type = IBV_QPT_UD},
                                         InboxKind{.type = IBV_QPT_UD, .srq = true}),
                         CaseName());

TEST(Staging, PollsOfAnyCountNeverComeBackShort) {
  Inbox inbox;
  for (const u32 count : {1, 2, 7}) {
    const std::vector<Message> messages = deliver_many(inbox, 3 * count);
    std::vector<ibv_wc> completions(count);
    for (u32 first = 0; first < messages.size(); first += count) {
      ASSERT_EQ(ibv_poll_cq(inbox.cq(), count, completions.data()), count);
      for (u32 index = 0; index < count; ++index) {
        inbox.check(completions[index], messages[first + index]);
      }
    }
    EXPECT_FALSE(poll(inbox.cq()));
  }
}

TEST(Staging, TheExtendedPollFindsThemAll) {
  Inbox inbox;
  auto* cq = reinterpret_cast<ibv_cq_ex*>(inbox.cq());
  const std::vector messages{inbox.expect(500), inbox.expect(8, 1), inbox.expect(50'000),
                             inbox.expect(33, 1), inbox.expect(2000)};
  inbox.deliver(messages);
  ibv_poll_cq_attr attr{};
  ASSERT_EQ(ibv_start_poll(cq, &attr), 0);
  for (const Message& message : messages) {
    inbox.check({.wr_id = cq->wr_id,
                 .status = cq->status,
                 .opcode = ibv_wc_read_opcode(cq),
                 .byte_len = ibv_wc_read_byte_len(cq),
                 .qp_num = ibv_wc_read_qp_num(cq)},
                message);
    const int next = ibv_next_poll(cq);
    EXPECT_EQ(next, &message == &messages.back() ? ENOENT : 0);
    if (next != 0) break;
  }
  ibv_end_poll(cq);
}

TEST(Staging, HundredsOfMessagesMayWaitUnpolled) {
  Inbox inbox;
  inbox.check_one_poll(deliver_many(inbox, 500));
  const std::vector<Message> large = expect_many(inbox, 200, 12'000);
  inbox.deliver(large);
  inbox.check_one_poll(large);
}

TEST(Staging, MessagesArriveAcrossASilence) {
  Inbox inbox;
  const std::vector<Message> before = deliver_many(inbox, 3);
  usleep(400'000);
  inbox.check_one_poll(before);
  for (int round = 0; round < 10; ++round) {
    inbox.check_one_poll(deliver_many(inbox, 3));
    usleep(1000);
  }
}

TEST(Staging, ScattersOverSeveralEntries) {
  for (const bool srq : {false, true}) {
    Inbox inbox({.srq = srq, .scatter = true});
    const std::vector messages{inbox.expect(34), inbox.expect(1000, 1), inbox.expect(13'001)};
    inbox.deliver(messages);
    inbox.check_one_poll(messages);
  }
}

TEST(Staging, ADatagramKeepsItsGrh) {
  Inbox inbox({.type = IBV_QPT_UD, .grh = true});
  ibv_gid ours{};
  ASSERT_EQ(ibv_query_gid(inbox.context(), 1, 0, &ours), 0);
  const std::vector messages{inbox.expect(1), inbox.expect(33), inbox.expect(4096)};
  inbox.deliver(messages);
  for (const Message& message : messages) {
    const std::optional<ibv_wc> completion = poll(inbox.cq());
    ASSERT_TRUE(completion);
    inbox.check(*completion, message);
    EXPECT_NE(completion->wc_flags & IBV_WC_GRH, 0);
    const auto* grh = reinterpret_cast<const ibv_grh*>(message.buffer.data() - kGrhBytes);
    EXPECT_EQ(grh->dgid.global.interface_id, ours.global.interface_id);
    EXPECT_NE(grh->sgid.global.interface_id, 0);
  }
}

// Each of the next cases has several rounds, since the daemon may copy any one message home early.
constexpr int kRounds = 20;

TEST(Staging, AFlagWrittenAfterASendFindsItsBytesInPlace) {
  for (const ibv_qp_type type : {IBV_QPT_RC, IBV_QPT_UC}) {
    Inbox inbox({.type = type});
    for (int round = 0; round < kRounds; ++round) {
      const Message message = inbox.expect(5000);
      const Bytes flag = inbox.allocate(8);
      std::jthread watcher([&] {
        while (std::atomic_ref(*reinterpret_cast<u64*>(flag.data())) == 0) sched_yield();
        EXPECT_TRUE(message.has_arrived());
      });
      inbox.deliver({message.request, {IBV_WR_RDMA_WRITE, 0, 8, 1, inbox.remote(flag)}});
      watcher.join();
      inbox.check_one_poll({message});
    }
  }
}

TEST(Staging, AReadAfterASendFindsItsBytes) {
  Inbox inbox;
  for (int round = 0; round < kRounds; ++round) {
    const Message message = inbox.expect(5000);
    inbox.deliver(
        {message.request,
         {IBV_WR_RDMA_READ, 0, 5000, message.request.seed, inbox.remote(message.buffer)}});
    inbox.check_one_poll({message});
  }
}

TEST(Staging, AnAtomicAfterASendFindsItsBytes) {
  Inbox inbox;
  for (int round = 0; round < kRounds; ++round) {
    const Message message = inbox.expect(100);
    u64 sent = 0;
    fill(writable_bytes_of(sent), message.request.seed);
    inbox.deliver(
        {message.request, {IBV_WR_ATOMIC_FETCH_AND_ADD, 0, 8, sent, inbox.remote(message.buffer)}});
    ASSERT_TRUE(poll(inbox.cq()));
    EXPECT_EQ(*reinterpret_cast<u64*>(message.buffer.data()), sent + 1);
  }
}

TEST(Staging, AWriteOverASendWins) {
  Inbox inbox;
  for (int round = 0; round < kRounds; ++round) {
    const Message message = inbox.expect(1000);
    const Bytes overlap = message.buffer.last(400);
    inbox.deliver({message.request, {IBV_WR_RDMA_WRITE, 0, 400, 999, inbox.remote(overlap)}});
    ASSERT_TRUE(poll(inbox.cq()));
    EXPECT_TRUE(holds(message.buffer.first(600), message.request.seed));
    EXPECT_TRUE(holds(overlap, 999));
  }
}

TEST(Staging, DeregisteringFindsTheBytesInPlaceAndLeavesThemAlone) {
  Inbox inbox;
  const std::vector<Message> messages = deliver_many(inbox, 5);
  inbox.deregister();
  EXPECT_TRUE(have_arrived(messages));
  fill(messages[0].buffer, 999);
  EXPECT_TRUE(poll(inbox.cq()));
  EXPECT_TRUE(holds(messages[0].buffer, 999));
}

TEST(Staging, DestroyingTheQpFindsTheBytesInPlace) {
  for (const bool srq : {false, true}) {
    Inbox inbox({.srq = srq});
    const std::vector<Message> messages = deliver_many(inbox, 5);
    inbox.destroy_qps();
    EXPECT_TRUE(have_arrived(messages));
  }
}

TEST(Staging, ResizingTheCqKeepsBytesAndCompletions) {
  Inbox inbox;
  for (int round = 0; round < kRounds; ++round) {
    const std::vector<Message> messages = deliver_many(inbox, 5);
    ASSERT_EQ(ibv_resize_cq(inbox.cq(), 4096 << round % 3), 0);
    EXPECT_TRUE(have_arrived(messages));
    inbox.check_one_poll(messages);
  }
}

constexpr const char* kSuccessorVariable = "UHCA_TEST_SUCCESSOR";

// The program after the exec below. It maps the buffer's address, and lets the daemon clean up.
[[gnu::constructor]] void act_as_successor() {
  const char* text = getenv(kSuccessorVariable);
  if (text == nullptr) return;
  char* rest = nullptr;
  const Bytes buffer = map_unseen(std::strtoull(text, &rest, 10), 300);
  kill(static_cast<pid_t>(std::strtol(rest, nullptr, 10)), SIGCONT);
  usleep(200'000);
  _exit(is_zero(buffer) ? 0 : 1);
}

TEST(Staging, NothingLandsInTheNextProgramAfterAnExec) {
  const pid_t daemon = daemon_pid();
  Child child([&] {
    Inbox inbox;
    const std::vector messages{inbox.expect(300)};
    stop(daemon);
    inbox.deliver(messages);
    inbox.end_the_sender();
    const auto address = reinterpret_cast<u64>(messages[0].buffer.data());
    setenv(kSuccessorVariable, (std::to_string(address) + ' ' + std::to_string(daemon)).c_str(), 1);
    execl("/proc/self/exe", "successor", nullptr);
    FAIL() << strerror(errno);
  });
  EXPECT_TRUE(child.finish());
  kill(daemon, SIGCONT);
}

TEST(Staging, AForkedChildHasTheBytes) {
  Inbox inbox;
  for (const Fork how : kAllForks) {
    const std::vector<Message> messages = deliver_many(inbox, 5);
    Child child([&] { EXPECT_TRUE(have_arrived(messages)); }, how);
    EXPECT_TRUE(have_arrived(messages));
    EXPECT_TRUE(child.finish());
    inbox.check_one_poll(messages);
  }
}

// The receiver is a child, because `uhca run` would stop along with the process that it started.
TEST(Staging, AStoppedReceiverHoldsNoSenderUp) {
  run_in_child([] {
    Inbox inbox;
    const std::vector<Message> messages = expect_many(inbox, 400);
    inbox.deliver(messages, true);
    inbox.check_one_poll(messages);
  });
}

TEST(Staging, RaisesACompletionEvent) {
  Inbox inbox;
  pollfd ready{.fd = inbox.cq()->channel->fd, .events = POLLIN};
  for (int round = 0; round < kRounds; ++round) {
    ASSERT_EQ(ibv_req_notify_cq(inbox.cq(), 0), 0);
    ASSERT_EQ(::poll(&ready, 1, 0), 0);
    const std::vector<Message> messages = deliver_many(inbox, 1 + round % 3);
    ASSERT_EQ(::poll(&ready, 1, 10'000), 1);
    ibv_cq* cq = nullptr;
    void* context = nullptr;
    ASSERT_EQ(ibv_get_cq_event(inbox.cq()->channel, &cq, &context), 0);
    ibv_ack_cq_events(cq, 1);
    inbox.check_one_poll(messages);
    // These come while the CQ is not armed, and raise no event.
    inbox.check_one_poll(deliver_many(inbox, 2));
  }
}

TEST(Staging, SeveralPollingThreadsGetEachMessageOnce) {
  Inbox inbox;
  for (int round = 0; round < 4; ++round) {
    const std::vector<Message> messages = expect_many(inbox, 400);
    std::vector<std::atomic<int>> seen(messages.size());
    const auto keep_polling = [&](const std::stop_token& token) {
      for (u64 last = 0; !token.stop_requested(); sched_yield()) {
        const std::optional<ibv_wc> completion = poll(inbox.cq());
        if (!completion) continue;
        EXPECT_LT(std::exchange(last, completion->wr_id), completion->wr_id);
        const u64 index = completion->wr_id - messages[0].request.seed;
        ASSERT_LT(index, messages.size());
        inbox.check(*completion, messages[index]);
        ++seen[index];
      }
    };
    const std::array threads{std::jthread(keep_polling), std::jthread(keep_polling),
                             std::jthread(keep_polling)};
    inbox.deliver(messages);
    const auto once = [](const std::atomic<int>& times) { return times == 1; };
    ASSERT_TRUE(soon([&] { return std::ranges::all_of(seen, once); }));
  }
  EXPECT_FALSE(poll(inbox.cq()));
}

}  // namespace
}  // namespace uhca::test
