#include "tests/model/memory/inbox.h"

#include <csignal>

#include "tests/support/holdings.h"

namespace uhca::test {
namespace {

constexpr u64 kBufferSize = 4 << 20;
constexpr u32 kScatterEntries = 3;

struct Batch {
  u64 requests = 0;
  pid_t to_stop = 0;
  bool deny_copies = false;
};

class Sender {
 public:
  explicit Sender(Channel& channel) {
    const auto kind = channel.receive<InboxKind>();
    for (u32 index = 0; index < 2; ++index) {
      qps_.push_back(device_.create_qp(cq_.get(), Inbox::kDepth, kind.type));
      receivers_.push_back(channel.trade(device_.address_of(*qps_.back())));
      connect(qps_.back().get(), receivers_.back());
    }
    ibv_ah_attr path{.grh = {.dgid = channel.receive<ibv_gid>(), .hop_limit = 1},
                     .dlid = receivers_[0].lid,
                     .is_global = kind.grh,
                     .port_num = 1};
    if (kind.type == IBV_QPT_UD) ah_.reset(ibv_create_ah(device_.pd(), &path));
  }

  // Returns whether each READ and atomic found what it expected.
  bool execute(std::span<const Operation> requests) {
    u64 offset = 0;
    size_t posted = 0;
    for (size_t index = 0; index < requests.size(); ++index) {
      const Operation& request = requests[index];
      const bool reads = request.opcode == IBV_WR_RDMA_READ;
      fill(pages_.bytes().subspan(offset, request.size), reads ? ~request.seed : request.seed);
      post(qps_[request.qp].get(),
           {.opcode = request.opcode,
            .local = part(*mr_, offset, request.size),
            .remote = ah_ ? Remote{.rkey = receivers_[request.qp].qp} : request.remote,
            .operand = 1,
            .ah = ah_.get()});
      offset += align_up(request.size, sizeof(u64));
      ++posted;
      if (index + 1 < requests.size() && requests[index + 1].qp == request.qp) continue;
      for (; posted != 0; --posted) await_success(cq_.get());
    }
    return found_expected(requests);
  }

  static void serve(Channel& channel) {
    Sender sender(channel);
    for (;;) {
      const auto batch = channel.receive<Batch>();
      std::vector<Operation> requests(batch.requests);
      for (Operation& request : requests) request = channel.receive<Operation>();
      if (batch.deny_copies) deny_cross_process_copies();
      if (batch.to_stop != 0) stop(batch.to_stop);
      bool as_expected = false;
      EXPECT_NO_THROW(as_expected = sender.execute(requests));
      if (batch.to_stop != 0) kill(batch.to_stop, SIGCONT);
      channel.send(as_expected);
    }
  }

 private:
  bool found_expected(std::span<const Operation> requests) const {
    u64 offset = 0;
    for (const Operation& request : requests) {
      const Bytes bytes = pages_.bytes().subspan(offset, request.size);
      if (request.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD
              ? *reinterpret_cast<u64*>(bytes.data()) != request.seed
              : !holds(bytes, request.seed)) {
        return false;
      }
      offset += align_up(request.size, sizeof(u64));
    }
    return true;
  }

  Device device_;
  Pages pages_{kBufferSize};
  Owned<ibv_mr> mr_ = device_.register_memory(pages_.bytes());
  Owned<ibv_cq> cq_ = device_.create_cq(Inbox::kDepth);
  Owned<ibv_ah> ah_{nullptr, ibv_destroy_ah};
  std::vector<Owned<ibv_qp>> qps_;
  std::vector<QpAddress> receivers_;
};

}  // namespace

void PrintTo(const InboxKind& kind, std::ostream* out) {
  *out << std::array{"Rc", "Uc", "Ud"}[kind.type - IBV_QPT_RC] << (kind.srq ? "Srq" : "")
       << (kind.threaded ? "" : "Malloc") << (kind.grh ? "Grh" : "");
}

Inbox::Inbox(const InboxKind& kind)
    : kind_(kind), sender_(Sender::serve), buffer_(kind.threaded ? kBufferSize : kPageSize - 8) {
  if (kind.threaded) start_idle_thread();
  mr_ = device_.register_memory(buffer_);
  channel_.reset(ibv_create_comp_channel(context()));
  ibv_cq_init_attr_ex cq_attr{.cqe = 2 * kDepth,
                              .channel = channel_.get(),
                              .wc_flags = IBV_WC_EX_WITH_BYTE_LEN | IBV_WC_EX_WITH_QP_NUM};
  cq_.reset(ibv_cq_ex_to_cq(ibv_create_cq_ex(context(), &cq_attr)));
  ibv_srq_init_attr srq_attr{.attr = {.max_wr = kDepth, .max_sge = kScatterEntries}};
  if (kind.srq) srq_.reset(ibv_create_srq(device_.pd(), &srq_attr));
  require(channel_ && cq_ && (srq_ || !kind.srq), "creating the queues");

  sender_.send(kind);
  for (u32 index = 0; index < 2; ++index) {
    qps_.push_back(kind.scatter && !kind.srq
                       ? device_.create_qp({.send_cq = cq(),
                                            .recv_cq = cq(),
                                            .cap = {1, kDepth, 1, kScatterEntries},
                                            .qp_type = IBV_QPT_RC})
                       : device_.create_qp(cq(), kDepth, kind.type, srq_.get()));
    connect(qps_.back().get(), sender_.trade(device_.address_of(*qps_.back())));
  }
  ibv_gid gid{};
  require(ibv_query_gid(context(), 1, 0, &gid) == 0, "ibv_query_gid");
  sender_.send(gid);
  warm_up();
}

void Inbox::warm_up() {
  for (int round = 0; round < 3; ++round) {
    if (round != 0) usleep(5000);
    const std::vector messages{expect(200, 0), expect(200, 0), expect(200, 1), expect(200, 1)};
    deliver(messages);
    for (const Message& message : messages) {
      require(await_success(cq()).wr_id == message.request.seed, "warming up");
    }
    std::memset(buffer_.data(), 0, std::exchange(used_, 0));
  }
}

Bytes Inbox::allocate(u64 size) {
  const u64 start = std::exchange(used_, used_ + align_up(size + 1, sizeof(u64)));
  require(used_ <= buffer_.size(), "finding room in the buffer");
  return Bytes(buffer_).subspan(start, size);
}

Message Inbox::expect(u32 size, u32 qp) {
  const u32 header = kind_.type == IBV_QPT_UD ? kGrhBytes : 0;
  // The receive is a little longer than the message, and check() looks at the byte after it.
  const Bytes room = allocate(header + size + 8);
  const Message message{{.qp = qp, .size = size, .seed = ++messages_}, room.subspan(header, size)};
  const auto entry = [&](u64 offset, u64 length) {
    return part(*mr_, room.data() - buffer_.data() + offset, length);
  };
  if (!kind_.scatter) {
    post_receive(qps_[qp].get(), entry(0, room.size()), messages_);
    return message;
  }
  // The message's first third lands last in the buffer, and its last third first.
  const u64 third = size / kScatterEntries;
  const std::vector list{entry(size - third, third), entry(size - 2 * third, third),
                         entry(0, size - 2 * third)};
  must(srq_ ? receive(srq_.get(), list, messages_) : receive(qps_[qp].get(), list, messages_));
  return message;
}

void Inbox::deliver(const std::vector<Operation>& requests, bool stopped) {
  sender_.send(Batch{.requests = requests.size(), .to_stop = stopped ? getpid() : 0});
  sender_.write(
      {reinterpret_cast<const u8*>(requests.data()), requests.size() * sizeof(Operation)});
  EXPECT_TRUE(sender_.receive<bool>()) << "a request of the sender's failed, or found other bytes";
}

void Inbox::deliver(const std::vector<Message>& messages, bool stopped) {
  std::vector<Operation> requests;
  requests.reserve(messages.size());
  for (const Message& message : messages) requests.push_back(message.request);
  deliver(requests, stopped);
}

void Inbox::deny_the_sender_copies() {
  sender_.send(Batch{.deny_copies = true});
  sender_.receive<bool>();
}

void Inbox::check(const ibv_wc& completion, const Message& message) const {
  const Operation& request = message.request;
  SCOPED_TRACE(testing::Message() << "message " << request.seed << " of " << request.size << " B");
  EXPECT_EQ(completion.status, IBV_WC_SUCCESS);
  EXPECT_EQ(completion.opcode, IBV_WC_RECV);
  EXPECT_EQ(completion.wr_id, request.seed);
  EXPECT_EQ(completion.qp_num, qps_[request.qp]->qp_num);
  EXPECT_EQ(completion.byte_len, request.size + (kind_.type == IBV_QPT_UD ? kGrhBytes : 0));
  EXPECT_EQ(message.buffer.data()[request.size], 0) << "the byte after the message changed";
  if (!kind_.scatter) {
    EXPECT_TRUE(message.has_arrived());
    return;
  }
  const u64 third = request.size / kScatterEntries;
  const u64 rest = request.size - 2 * third;
  std::vector<u8> gathered;
  for (const Bytes piece : {message.buffer.last(third), message.buffer.subspan(rest, third),
                            message.buffer.first(rest)}) {
    gathered.insert(gathered.end(), piece.begin(), piece.end());
  }
  EXPECT_TRUE(holds(gathered, request.seed));
}

void Inbox::check_one_poll(const std::vector<Message>& messages) const {
  std::vector<ibv_wc> completions(messages.size() + 1);
  ASSERT_EQ(ibv_poll_cq(cq(), completions.size(), completions.data()), messages.size());
  for (size_t index = 0; index < messages.size(); ++index) {
    check(completions[index], messages[index]);
  }
}

}  // namespace uhca::test
