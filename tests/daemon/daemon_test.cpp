// The daemon's side of a session, through the client library. Runs under `uhca run`.
#include <fcntl.h>
#include <gtest/gtest.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include <algorithm>
#include <thread>

#include "hw/command.h"
#include "hw/layout/hca.h"
#include "hw/layout/port.h"
#include "ipc/client/client.h"
#include "software/bus.h"

namespace uhca::ipc {
namespace {

std::string socket_path() {
  return fmt::format("{}/{}", std::getenv(ipc::kFabricVariable), ipc::kSocketName);
}

std::unique_ptr<Client> open_client() {
  return Client::open("/sys/class/infiniband/uhca0", software::open_bus).value();
}

template <class T>
int code_of(const Result<T>& result) {
  return result ? 0 : result.error().code;
}

u32 alloc_pd(Client& client) {
  return hw::AllocPdOut::Pd::get(hw::Command<hw::AllocPdIn>().run(client).value());
}

Result<hw::Reply> dealloc_pd(Client& client, u32 pd) {
  return hw::Command<hw::DeallocPdIn>().set<hw::DeallocPdIn::Pd>(pd).run(client);
}

Result<hw::Reply> dealloc_xrcd(Client& client, u32 xrcd) {
  return hw::Command<hw::DeallocXrcdIn>().set<hw::DeallocXrcdIn::Xrcd>(xrcd).run(client);
}

TEST(Session, CannotDestroyAnotherClientsObject) {
  const auto owner = open_client();
  const u32 pd = alloc_pd(*owner);
  EXPECT_EQ(code_of(dealloc_pd(*open_client(), pd)), EINVAL);
  EXPECT_EQ(code_of(dealloc_pd(*owner, pd)), 0);
  EXPECT_EQ(code_of(dealloc_pd(*owner, pd)), EINVAL);
}

TEST(Session, CannotRunTheOwnersCommands) {
  const auto client = open_client();
  EXPECT_EQ(code_of(hw::Command<hw::TeardownHcaIn>().run(*client)), EPERM);
  EXPECT_EQ(code_of(hw::Command<hw::MadIfcIn>().run(*client)), EPERM);
  EXPECT_EQ(code_of(hw::Command<hw::NopIn>().run(*client)), 0);
}

TEST(Session, RefusesShortCommandsAndBadPorts) {
  const auto client = open_client();
  std::array<u8, 16> in{};
  std::array<u8, 16> out{};
  EXPECT_EQ(code_of(client->execute(std::span(in).first(3), out)), EINVAL);
  hw::MboxIn::Opcode::set(in, hw::Opcode::kCreateQp);
  EXPECT_EQ(code_of(client->execute(in, out)), EINVAL);
  EXPECT_EQ(code_of(client->query_port(0)), EINVAL);
  EXPECT_EQ(code_of(client->query_gids(2)), EINVAL);
  EXPECT_EQ(client->query_port(1)->state, IBV_PORT_ACTIVE);
}

TEST(Session, SharesAnXrcDomainUntilItsLastHolderHasGone) {
  const Fd file(memfd_create("xrcd", MFD_CLOEXEC));
  auto first = open_client();
  auto second = open_client();
  EXPECT_EQ(code_of(first->open_xrcd({file.get(), 0})), EAGAIN);
  const u32 xrcd = first->open_xrcd({file.get(), O_CREAT}).value();
  EXPECT_EQ(code_of(second->open_xrcd({file.get(), O_CREAT | O_EXCL})), EINVAL);
  EXPECT_EQ(second->open_xrcd({file.get(), 0}).value(), xrcd);
  EXPECT_EQ(code_of(dealloc_xrcd(*first, xrcd)), 0);
  EXPECT_EQ(first->open_xrcd({file.get(), 0}).value(), xrcd);

  first.reset();
  second.reset();
  const auto third = open_client();
  for (int tries = 0; tries < 1000 && third->open_xrcd({file.get(), 0}); ++tries) {
    ASSERT_EQ(code_of(dealloc_xrcd(*third, xrcd)), 0);
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  EXPECT_EQ(code_of(third->open_xrcd({file.get(), 0})), EAGAIN);
}

TEST(Wire, CarriesABodyOfAnySize) {
  std::array<int, 2> pair{};
  ASSERT_EQ(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, pair.data()), 0);
  const Fd sender(pair[0]);
  const Fd receiver(pair[1]);
  for (const size_t size :
       {size_t{0}, ipc::kMaxInlineBytes, ipc::kMaxInlineBytes + 1, size_t{3} << 20}) {
    std::vector<u8> body(size);
    for (size_t i = 0; i < size; ++i) body[i] = i % 251;
    const ConstBytes bytes = body;
    ASSERT_EQ(ipc::send(sender.get(),
                        {{Op::kExplain}, bytes.first(size / 3), bytes.subspan(size / 3), pair}, 0),
              0);
    ipc::Incoming message;
    ASSERT_EQ(message.receive(receiver.get(), 0), 0);
    EXPECT_TRUE(std::ranges::equal(message.body(), body)) << size;
    EXPECT_EQ(message.descriptors().size(), 2U);
  }
}

// The refusal of an unknown host repeats its name, and so shows what arrived.
TEST(Wire, CarriesALongRequestPastTheFileSizeLimit) {
  std::string name;
  while (name.size() < 3 * ipc::kMaxInlineBytes) name += std::to_string(name.size()) + "x";
  const ConstBytes bytes = ipc::text_bytes(name);
  Channel channel = Channel::connect(socket_path()).value();
  rlimit before{};
  ASSERT_EQ(getrlimit(RLIMIT_FSIZE, &before), 0);
  const rlimit none{0, before.rlim_max};
  ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &none), 0);
  const auto answer = channel.call(Op::kPrepareNode, bytes.first(20'000), bytes.subspan(20'000));
  ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &before), 0);
  ASSERT_FALSE(answer);
  EXPECT_TRUE(answer.error().message.contains(name));
  EXPECT_EQ(code_of(channel.call(Op::kPrepareNode)), 0);
}

TEST(Server, NamesWhatIsWrongWithAMessage) {
  const auto answer_to = [](ConstBytes raw_message) {
    Channel channel = Channel::connect(socket_path()).value();
    EXPECT_EQ(::send(channel.fd(), raw_message.data(), raw_message.size(), 0),
              std::ssize(raw_message));
    return code_of(channel.receive());
  };
  EXPECT_EQ(answer_to(bytes_of(u8{1})), EBADMSG);
  EXPECT_EQ(answer_to(bytes_of(ipc::Header{.op = Op::kPrepareNode, .size = 9})), EBADMSG);
  EXPECT_EQ(
      answer_to(bytes_of(ipc::Header{.op = Op::kPrepareNode, .flags = ipc::kBodyAside, .size = 9})),
      EBADMSG);
  EXPECT_EQ(answer_to(bytes_of(ipc::Header{.op = Op::kPrepareNode, .version = 0})), EPROTO);
  EXPECT_EQ(answer_to(bytes_of(ipc::Header{.op = Op::kOpenVerbs})), EINVAL);
  EXPECT_EQ(answer_to(bytes_of(ipc::Header{.op = Op::kExecute})), EINVAL);
  Channel opener = Channel::connect(socket_path()).value();
  EXPECT_EQ(code_of(opener.call(Op::kOpenVerbs, bytes_of(DeviceAddress{.node = 999}))), ENODEV);
  EXPECT_EQ(answer_to(bytes_of(ipc::Header{.op = Op::kPrepareNode})), 0);
}

TEST(Server, KeepsServingWhileAClientReadsNothing) {
  constexpr int kRequests = 2000;  // many times what a socket holds
  Channel deaf = Channel::connect(socket_path()).value();
  for (int i = 0; i < kRequests; ++i) {
    ASSERT_EQ(ipc::send_within(deaf.fd(), {{Op::kPrepareNode}}, ipc::kReplyTimeoutMs), 0);
  }
  EXPECT_EQ(code_of(open_client()->query_port(1)), 0);
  for (int i = 0; i < kRequests; ++i) ASSERT_EQ(code_of(deaf.receive()), 0) << i;
}

}  // namespace
}  // namespace uhca::ipc
