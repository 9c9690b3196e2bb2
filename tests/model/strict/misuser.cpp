// Wrong programs, each with its cure: `misuser NAME wrong|cured`. Either exits with 0, as it might
// on a card on a lucky day. With no arguments it lists each name with the kinds of its misuses.
// `misuser STATUS` repeats one misuse, and exits with that status. `misuser starve` leaves the
// inspector no memory.
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <cstring>
#include <string_view>

#include "tests/model/strict/rig.h"

namespace uhca::test {
namespace {

void changed(bool cured, ibv_qp_type type) {
  const Rig rig(of_type(type));
  rig.expect_message();
  rig.post(rig.send());
  in_order(cured, [&] { rig.complete(); }, [&] { ++rig.a.word(kLength - 8); });
}

void changed_after_a_sleep(bool cured) {
  const Rig rig;
  rig.post(rig.access(IBV_WR_RDMA_WRITE));
  usleep(5000);
  in_order(cured, [&] { rig.complete(); }, [&] { ++rig.a.word(0); });
}

void changed_result(bool cured) {
  const Rig rig;
  fill(rig.b.bytes(0, kLength), 1);
  rig.post(rig.access(IBV_WR_RDMA_READ));
  in_order(cured, [&] { rig.complete(); }, [&] { ++rig.a.word(0); });
}

void changed_unless_inline(bool cured) {
  const Rig rig;
  Work work = with_flags(rig.send(), IBV_SEND_SIGNALED | (cured ? IBV_SEND_INLINE : 0));
  work.local.length = 64;
  rig.expect_message();
  rig.post(work);
  ++rig.a.word(0);
  rig.complete();
}

void changed_unsignalled(bool cured) {
  const Rig rig;
  rig.expect_message();
  rig.post(with_flags(rig.send(), 0));
  await(rig.b.cq.get());
  in_order(
      cured, [&] { perform(rig.a.qp.get(), rig.access(IBV_WR_RDMA_WRITE, 1, kPageSize)); },
      [&] { ++rig.a.word(0); });
}

// The peer's answer shows that the request has arrived, as well as a completion would.
void changed_before_the_answer(bool cured) {
  const Rig rig;
  rig.expect_message();
  post_receive(rig.a.qp.get(), rig.a.part(kPageSize, kLength));
  rig.post(with_flags(rig.send(), 0));
  await(rig.b.cq.get());
  perform(rig.b.qp.get(), {.local = rig.b.part(0, 8)});
  in_order(cured, [&] { rig.complete(); }, [&] { ++rig.a.word(0); });
}

// The peer's message came before the request left, so it is no answer.
void changed_after_an_old_message(bool cured) {
  const Rig rig;
  post_receive(rig.a.qp.get(), rig.a.part(kPageSize, kLength));
  perform(rig.b.qp.get(), {.local = rig.b.part(0, 8)});
  rig.post(rig.access(IBV_WR_RDMA_WRITE));
  rig.complete();
  in_order(cured, [&] { rig.complete(); }, [&] { ++rig.a.word(0); });
}

// The cured program leaves it to the card to change the buffer, by the peer's SEND on another QP or
// by its WRITE.
void changed_by_the_answer(bool cured, ibv_wr_opcode answer) {
  const Rig rig;
  const auto other = rig.device.create_qp(rig.b.cq.get(), 4);
  connect(other.get(), rig.device.address_of(*other));
  fill(rig.b.bytes(0, kLength), 1);
  post_receive(other.get(), rig.a.part(0, kLength));
  rig.expect_message();
  rig.post(rig.send());
  await(rig.b.cq.get());
  if (cured) {
    perform(other.get(), {answer, rig.b.part(0, kLength), rig.a.remote()});
  } else {
    ++rig.a.word(0);
  }
  rig.complete();
}

void changed_before_reading_back(bool cured) {
  const Rig rig;
  fill(rig.b.bytes(kPageSize, kLength), 1);
  rig.post(rig.access(IBV_WR_RDMA_WRITE));
  if (!cured) ++rig.a.word(0);
  rig.post({IBV_WR_RDMA_READ, rig.a.part(0, kLength), rig.b.remote() + kPageSize, 1});
  rig.complete(2);
}

void changed_and_never_completed(bool cured) {
  const Rig rig;
  rig.post(rig.access(IBV_WR_RDMA_WRITE));
  poll(rig.b.cq.get());
  if (cured) rig.complete();
  ++rig.a.word(0);
  std::exit(0);
}

void changed_with_extended_calls(bool cured) {
  const Rig rig;
  ibv_cq_init_attr_ex cq_shape{.cqe = 4};
  ibv_cq_ex* extended_cq = ibv_create_cq_ex(rig.device.context(), &cq_shape);
  require(extended_cq != nullptr, "ibv_create_cq_ex");
  const Owned<ibv_cq> cq(ibv_cq_ex_to_cq(extended_cq), ibv_destroy_cq);
  ibv_qp_init_attr_ex shape{.send_cq = cq.get(),
                            .recv_cq = cq.get(),
                            .cap = {4, 4, 1, 1},
                            .qp_type = IBV_QPT_RC,
                            .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
                            .pd = rig.device.pd(),
                            .send_ops_flags = IBV_QP_EX_WITH_RDMA_WRITE};
  const Owned<ibv_qp> qp(ibv_create_qp_ex(rig.device.context(), &shape), ibv_destroy_qp);
  require(qp != nullptr, "ibv_create_qp_ex");
  connect(qp.get(), rig.device.address_of(*qp));

  ibv_qp_ex* batch = ibv_qp_to_qp_ex(qp.get());
  ibv_wr_start(batch);
  batch->wr_id = kGuilty;
  batch->wr_flags = IBV_SEND_SIGNALED;
  ibv_wr_rdma_write(batch, rig.b.mr->rkey, rig.b.remote().address);
  ibv_wr_set_sge(batch, rig.a.mr->lkey, rig.a.remote().address, kLength);
  must(ibv_wr_complete(batch));
  const auto complete = [&] {
    ibv_poll_cq_attr attr{};
    require(eventually([&] { return ibv_start_poll(extended_cq, &attr) == 0; }), "polling");
    ibv_end_poll(extended_cq);
  };
  in_order(cured, complete, [&] { ++rig.a.word(0); });
}

// `release` lets go of a block from malloc, which a request of this kind uses.
void heap_buffer(bool cured, ibv_wr_opcode opcode, void (*release)(void*)) {
  const Rig rig;
  auto* block = static_cast<u8*>(std::calloc(1, kLength));
  const auto mr = rig.device.register_memory({block, kLength});
  Work work = rig.access(opcode);
  work.local = part(*mr, 64, 64);  // The allocator's own records are not there.
  rig.post(work);
  in_order(cured, [&] { rig.complete(); }, [&] { release(block); });
}

void reallocate(void* block) { std::free(std::realloc(block, 2 * kPageSize)); }

void unmapped_in_flight(bool cured) {
  const Rig rig;
  auto pages = std::make_optional<Pages>(kPageSize);
  const auto mr = rig.device.register_memory(pages->bytes());
  rig.post({IBV_WR_RDMA_WRITE, part(*mr, 0, kLength), rig.b.remote(), kGuilty});
  in_order(cured, [&] { rig.complete(); }, [&] { pages.reset(); });
}

void freed_receive(bool cured, bool shared) {
  const Rig rig;
  const auto srq = rig.device.create_srq(2);
  const auto qp = rig.device.create_qp(rig.b.cq.get(), 4, IBV_QPT_RC, shared ? srq.get() : nullptr);
  connect(qp.get(), rig.device.address_of(*qp));
  const auto receive = [&] {
    post(qp.get(), {.local = rig.a.part(0, 64), .flags = IBV_SEND_INLINE});
    await(rig.b.cq.get());
  };
  post_receive(qp.get(), rig.b.part(0, 64));
  receive();
  auto* block = static_cast<u8*>(std::malloc(kLength));
  const auto mr = rig.device.register_memory({block, kLength});
  post_receive(qp.get(), part(*mr, 64, 64), kGuilty);
  in_order(cured, receive, [&] { std::free(block); });
}

void deregistered(bool cured, unsigned flags) {
  const Rig rig;
  auto mr = rig.device.register_memory(rig.a.bytes(0, kLength));
  rig.post({IBV_WR_RDMA_WRITE, part(*mr, 0, kLength), rig.b.remote(), kGuilty, 0, 0, flags});
  if (flags == 0) rig.post(rig.access(IBV_WR_RDMA_WRITE, 1));
  in_order(cured, [&] { rig.complete(); }, [&] { mr.reset(); });
}

// The cured program also ends as many do, with a receive still posted to the region.
void deregistered_receive(bool cured) {
  const Rig rig;
  auto mr = rig.device.register_memory(rig.b.bytes(0, kLength));
  post_receive(rig.b.qp.get(), part(*mr, 0, kLength), kGuilty);
  post_receive(rig.b.qp.get(), part(*mr, 0, kLength));
  const auto receive = [&] {
    rig.post(rig.send(1));
    await(rig.b.cq.get());
  };
  in_order(cured, receive, [&] { mr.reset(); });
}

// No message ever comes, but the wrong program looks for one.
void freed_idle_receive(bool cured) {
  const Rig rig;
  auto pages = std::make_optional<Pages>(kPageSize);
  const auto mr = rig.device.register_memory(pages->bytes());
  post_receive(rig.b.qp.get(), part(*mr, 0, kLength), kGuilty);
  in_order(cured, [&] { poll(rig.b.cq.get()); }, [&] { pages.reset(); });
}

// The memory behind the local or the remote region is replaced, as a stale cache would miss.
void replaced(bool cured, bool remote) {
  Rig rig;
  Endpoint& owner = remote ? rig.b : rig.a;
  require(mmap(owner.pages.data(), kPageSize, PROT_READ | PROT_WRITE,
               MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != MAP_FAILED,
          "mmap");
  if (cured) owner.mr = rig.device.register_memory(owner.pages.bytes());
  perform(rig.a.qp.get(), rig.access(IBV_WR_RDMA_WRITE));
}

void replaced_receive(bool cured) {
  Rig rig;
  require(madvise(rig.b.pages.data(), kPageSize, MADV_DONTNEED) == 0, "madvise");
  if (cured) rig.b.mr = rig.device.register_memory(rig.b.pages.bytes());
  post_receive(rig.b.qp.get(), rig.b.part(0, kLength), kGuilty);
}

void unfenced(bool cured, ibv_wr_opcode fetch) {
  const Rig rig;
  fill(rig.b.bytes(0, kLength), 1);
  rig.expect_message();
  rig.post(rig.access(fetch, 1));
  rig.post(with_flags(rig.send(), IBV_SEND_SIGNALED | (cured ? IBV_SEND_FENCE : 0)));
  rig.complete(2);
}

// In these two no fence can help, and only the READ's completion does.
void fenced_in_vain(bool cured, bool other_qp) {
  const Rig rig;
  rig.post(rig.access(IBV_WR_RDMA_READ, 1));
  const Work work{IBV_WR_RDMA_WRITE,
                  rig.a.part(0, 64),
                  rig.b.remote() + kPageSize,
                  kGuilty,
                  0,
                  0,
                  static_cast<unsigned>(IBV_SEND_FENCE | (other_qp ? 0 : IBV_SEND_INLINE))};
  in_order(
      cured, [&] { rig.complete(); }, [&] { post((other_qp ? rig.b : rig.a).qp.get(), work); });
}

void overwritten_read(bool cured) {
  const Rig rig;
  rig.post(rig.access(IBV_WR_RDMA_READ, 1));
  rig.post({IBV_WR_RDMA_WRITE, rig.a.part(kPageSize, 8), rig.b.remote(), kGuilty, 0, 0,
            static_cast<unsigned>(IBV_SEND_SIGNALED | (cured ? IBV_SEND_FENCE : 0))});
  rig.complete(2);
}

void reads(bool cured, int count) {
  const Rig rig(kRoomy, {.reads = static_cast<u8>(cured ? 2 : 16)}, {.reads = 2});
  for (int each = 0; each < count; ++each) rig.post(rig.access(IBV_WR_RDMA_READ));
  rig.complete(count);
}

void late_receive(bool cured, ibv_qp_type type) {
  const Rig rig(of_type(type), {.rnr_retries = 0});
  rig.expect_message();
  rig.post(rig.send(1));
  in_order(cured, [&] { rig.expect_message(); }, [&] { rig.post(rig.send()); });
  rig.complete(2);
}

// The sender itself is in the group, and is not blamed for having no receive.
void late_multicast_receive(bool cured) {
  constexpr u16 kLid = 0xc001;
  constexpr ibv_gid kGroup{.raw = {0xff, 0x12, 1}};
  const Rig rig(of_type(IBV_QPT_UD));
  ibv_ah_attr group{.grh = {.dgid = kGroup}, .dlid = kLid, .is_global = 1, .port_num = 1};
  const Owned<ibv_ah> ah(ibv_create_ah(rig.device.pd(), &group), ibv_destroy_ah);
  for (const Endpoint* each : {&rig.a, &rig.b})
    must(ibv_attach_mcast(each->qp.get(), &kGroup, kLid));
  require(ibv_destroy_qp(rig.b.qp.get()) == EBUSY, "a refusal that leaves the QP as it was");
  if (cured) rig.expect_message();
  perform(rig.a.qp.get(), {.local = rig.a.part(0, 8), .remote = {0, 0xffffff}, .ah = ah.get()});
  for (const Endpoint* each : {&rig.a, &rig.b})
    must(ibv_detach_mcast(each->qp.get(), &kGroup, kLid));
  if (cured) await_success(rig.b.cq.get());
}

void unlike_ends(bool cured, const Link& theirs, ibv_wr_opcode opcode) {
  constexpr Link kImpatient{.timeout = 8, .retries = 0};
  const Rig rig(kRoomy, kImpatient, cured ? kImpatient : theirs);
  rig.post(rig.access(opcode));
  rig.complete();
}

void qp_without_rights(bool cured) {
  const Rig rig;
  ibv_qp_attr attr{.qp_access_flags = cured ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_WRITE};
  must(ibv_modify_qp(rig.b.qp.get(), &attr, IBV_QP_ACCESS_FLAGS));
  rig.post(rig.access(IBV_WR_RDMA_READ));
  rig.complete();
}

void region_without_rights(bool cured) {
  Rig rig;
  if (!cured) rig.b.mr = rig.device.register_memory(rig.b.pages.bytes(), IBV_ACCESS_LOCAL_WRITE);
  rig.post(rig.access(IBV_WR_RDMA_WRITE));
  rig.complete();
}

// The program polls only once it has posted everything, so a slow card would spare it.
void small_cq(bool cured, bool of_receiver) {
  constexpr int kCount = 12;
  const Rig rig({.depth = 16, .completions = cured ? kCount : 3U});
  for (int each = 0; each < kCount; ++each) {
    post_receive(rig.b.qp.get(), rig.b.part(0, kLength), kGuilty);
    rig.post(of_receiver ? with_flags(rig.send(1), 0) : rig.access(IBV_WR_RDMA_WRITE));
  }
  for (int each = 0; each < 1000; ++each) poll((of_receiver ? rig.b : rig.a).cq.get());
}

void never_signalled(bool cured) {
  const Rig rig;
  for (u32 each = 1; each <= 2 * kRoomy.depth; ++each) {
    const bool signals = cured && each % kRoomy.depth == 0;
    try_post(rig.a.qp.get(),
             with_flags(rig.access(IBV_WR_RDMA_WRITE), signals ? IBV_SEND_SIGNALED : 0));
    if (signals) rig.complete();
  }
}

void change_a_hundred_times() {
  const Rig rig;
  for (int round = 0; round < 100; ++round) {
    rig.post(rig.access(IBV_WR_RDMA_WRITE));
    ++rig.a.word(0);
    rig.complete();
  }
}

// The inspector's records of these receives need more memory than the process may map.
// Deregistration needs some too, and so does a fork, which lists the regions.
void run_out_of_memory() {
  constexpr u32 kDepth = 32767;
  constexpr u64 kRegions = 1000;
  const Rig rig;
  const Pages pages(2 * kRegions * kPageSize);
  std::vector<Owned<ibv_mr>> regions;
  for (u64 each = 0; each < kRegions; ++each) {
    const Bytes page = pages.bytes().subspan(2 * each * kPageSize, kPageSize);
    regions.push_back(rig.device.register_memory(page));
  }
  const std::array srqs{rig.device.create_srq(kDepth), rig.device.create_srq(kDepth)};
  const std::vector list{rig.b.part(0, kLength)};
  perform(rig.a.qp.get(), rig.access(IBV_WR_RDMA_WRITE));
  rig.post(rig.access(IBV_WR_RDMA_WRITE));
  const rlimit none{0, RLIM_INFINITY};
  require(setrlimit(RLIMIT_AS, &none) == 0, "setrlimit");
  for (u32 each = 0; each < 2 * kDepth; ++each) must(receive(srqs[each % 2].get(), list));
  await_success(rig.a.cq.get());
  perform(rig.a.qp.get(), rig.access(IBV_WR_RDMA_WRITE));

  const pid_t child = fork();
  if (child == 0) _exit(0);
  require(child > 0 ? waitpid(child, nullptr, 0) == child : errno == ENOMEM, "fork");
}

struct Program {
  const char* kinds;
  const char* name;
  std::function<void(bool cured)> run;
};

template <class... Rest>
auto with(auto function, Rest... rest) {
  return [=](bool cured) { function(cured, rest...); };
}

std::vector<Program> programs() {
  return {
      {"changed-buffer", "changed-rc", with(changed, IBV_QPT_RC)},
      {"changed-buffer", "changed-uc", with(changed, IBV_QPT_UC)},
      {"changed-buffer", "changed-ud", with(changed, IBV_QPT_UD)},
      {"changed-buffer", "changed-after-a-sleep", changed_after_a_sleep},
      {"changed-buffer", "changed-result", changed_result},
      {"changed-buffer", "changed-unless-inline", changed_unless_inline},
      {"changed-buffer", "changed-unsignalled", changed_unsignalled},
      {"changed-buffer", "changed-before-the-answer", changed_before_the_answer},
      {"changed-buffer", "changed-after-an-old-message", changed_after_an_old_message},
      {"changed-buffer", "changed-by-a-send", with(changed_by_the_answer, IBV_WR_SEND)},
      {"changed-buffer", "changed-by-a-write", with(changed_by_the_answer, IBV_WR_RDMA_WRITE)},
      {"changed-buffer", "changed-before-reading-back", changed_before_reading_back},
      {"changed-buffer", "changed-and-never-completed", changed_and_never_completed},
      {"changed-buffer", "changed-with-extended-calls", changed_with_extended_calls},
      {"freed-buffer", "freed-source", with(heap_buffer, IBV_WR_RDMA_WRITE, std::free)},
      {"freed-buffer", "freed-result", with(heap_buffer, IBV_WR_RDMA_READ, std::free)},
      {"freed-buffer", "reallocated", with(heap_buffer, IBV_WR_RDMA_WRITE, reallocate)},
      {"freed-buffer", "unmapped-in-flight", unmapped_in_flight},
      {"freed-buffer", "freed-receive", with(freed_receive, false)},
      {"freed-buffer", "freed-shared-receive", with(freed_receive, true)},
      {"freed-buffer", "freed-idle-receive", freed_idle_receive},
      {"deregistered-buffer", "deregistered", with(deregistered, IBV_SEND_SIGNALED)},
      {"deregistered-buffer", "deregistered-unsignalled", with(deregistered, 0)},
      {"deregistered-buffer", "deregistered-receive", deregistered_receive},
      {"unmapped-region", "replaced-source", with(replaced, false)},
      {"unmapped-region", "replaced-target", with(replaced, true)},
      {"unmapped-region", "replaced-receive", replaced_receive},
      {"missing-fence", "unfenced-read", with(unfenced, IBV_WR_RDMA_READ)},
      {"missing-fence", "unfenced-atomic", with(unfenced, IBV_WR_ATOMIC_FETCH_AND_ADD)},
      {"missing-fence", "fenced-inline", with(fenced_in_vain, false)},
      {"missing-fence", "fenced-on-another-qp", with(fenced_in_vain, true)},
      {"missing-fence", "overwritten-read", overwritten_read},
      {"depth-mismatch", "unlike-depths", with(reads, 2)},
      {"depth-mismatch,too-many-reads", "many-reads", with(reads, 8)},
      {"no-receive", "late-ud-receive", with(late_receive, IBV_QPT_UD)},
      {"no-receive", "late-uc-receive", with(late_receive, IBV_QPT_UC)},
      {"no-receive", "late-rc-receive", with(late_receive, IBV_QPT_RC)},
      {"no-receive", "late-multicast-receive", late_multicast_receive},
      {"mtu-mismatch", "unlike-mtus", with(unlike_ends, Link{IBV_MTU_1024}, IBV_WR_RDMA_WRITE)},
      {"psn-mismatch", "unlike-psns", with(unlike_ends, Link{.psn = 7}, IBV_WR_RDMA_WRITE)},
      {"access-mismatch", "qp-without-rights", qp_without_rights},
      {"access-mismatch", "region-without-rights", region_without_rights},
      {"cq-overflow", "small-send-cq", with(small_cq, false)},
      {"cq-overflow", "small-receive-cq", with(small_cq, true)},
      {"unsignalled-queue", "never-signalled", never_signalled},
  };
}

}  // namespace
}  // namespace uhca::test

int main(int argc, char** argv) {
  if (argc == 2 && std::string_view(argv[1]) == "starve") {
    uhca::test::run_out_of_memory();
    return 0;
  }
  if (argc == 2) {
    uhca::test::change_a_hundred_times();
    return static_cast<int>(std::strtol(argv[1], nullptr, 10));
  }
  for (const auto& [kinds, name, run] : uhca::test::programs()) {
    if (argc == 1) std::printf("%s %s\n", name, kinds);
    if (argc != 3 || std::string_view(name) != argv[1]) continue;
    run(std::string_view(argv[2]) == "cured");
    return 0;
  }
  return argc == 1 ? 0 : 2;
}
