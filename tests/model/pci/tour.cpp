// usage: tour SUBJECT
// Takes one kind of object through its life, on stock libibverbs alone, so that the commands which
// two drivers send for the same verbs can be compared.
#include <fcntl.h>
#include <unistd.h>

#include <iostream>
#include <map>

#include "tests/support/endpoint.h"

namespace uhca::test {
namespace {

constexpr u32 kDepth = 8;

template <class T>
Owned<T> made(T* object, int (*destroy)(T*)) {
  require(object != nullptr, "making an object");
  return {object, destroy};
}

class Tour {
 public:
  void reliable_connection() {
    const auto qp = device_.create_qp({.send_cq = cq_.get(),
                                       .recv_cq = cq_.get(),
                                       .cap = {kDepth, kDepth, 1, 1, 0},
                                       .qp_type = IBV_QPT_RC});
    connect(qp.get(), device_.address_of(*qp),
            {.mtu = IBV_MTU_1024, .retries = 6, .reads = 2, .service_level = 1});
  }

  void registration() {
    const Pages pages(25 * kPageSize);
    device_.register_memory(pages.bytes());
  }

  void datagrams() {
    const auto qp = device_.create_qp(cq_.get(), kDepth, IBV_QPT_UD);
    connect(qp.get(), {});
    ibv_qp_attr attr{.qkey = kQkey + 1};
    must(ibv_modify_qp(qp.get(), &attr, IBV_QP_QKEY));
    ibv_qp_init_attr shape{};
    must(ibv_query_qp(qp.get(), &attr, IBV_QP_STATE, &shape));
    must(move_to(qp.get(), IBV_QPS_ERR));
  }

  // The path has a GRH and a static rate, which the reliable connection lacks.
  void unreliable_connection() {
    const auto qp = device_.create_qp(cq_.get(), kDepth, IBV_QPT_UC);
    Link link{.gid = ibv_gid{}};
    const u8 index = address_for(device_.context(), 0).grh.sgid_index;
    must(ibv_query_gid(device_.context(), 1, index, &*link.gid));
    auto [attr, mask] = transition(*qp, IBV_QPS_RTR, device_.address_of(*qp), link);
    attr.ah_attr.grh.flow_label = 0x12345;
    attr.ah_attr.grh.traffic_class = 0x28;
    attr.ah_attr.static_rate = IBV_RATE_100_GBPS;
    must(ibv_modify_qp(qp.get(), &attr, mask));
    std::tie(attr, mask) = transition(*qp, IBV_QPS_RTS, {}, link);
    must(ibv_modify_qp(qp.get(), &attr, mask));
  }

  void shared_queue() {
    const auto srq = device_.create_srq(kDepth);
    const auto qp = device_.create_qp(cq_.get(), kDepth, IBV_QPT_RC, srq.get());
    connect(qp.get(), device_.address_of(*qp));
    set_limit(srq.get());
  }

  void extended_connection() {
    ibv_xrcd_init_attr opening{IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, -1, O_CREAT};
    const auto domain = made(ibv_open_xrcd(device_.context(), &opening), ibv_close_xrcd);
    ibv_srq_init_attr_ex queue{.attr = {kDepth, 1},
                               .comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD |
                                            IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ,
                               .srq_type = IBV_SRQT_XRC,
                               .pd = device_.pd(),
                               .xrcd = domain.get(),
                               .cq = cq_.get()};
    const auto srq = made(ibv_create_srq_ex(device_.context(), &queue), ibv_destroy_srq);
    const auto sender = device_.create_qp(
        {.send_cq = cq_.get(), .cap = {kDepth, 0, 1, 0, 0}, .qp_type = IBV_QPT_XRC_SEND});
    ibv_qp_init_attr_ex shape{
        .qp_type = IBV_QPT_XRC_RECV, .comp_mask = IBV_QP_INIT_ATTR_XRCD, .xrcd = domain.get()};
    const auto target = made(ibv_create_qp_ex(device_.context(), &shape), ibv_destroy_qp);
    connect(sender.get(), device_.address_of(*target));
    connect(target.get(), device_.address_of(*sender));
    set_limit(srq.get());
  }

  void resize() {
    must(ibv_resize_cq(cq_.get(), 1000));
    must(ibv_resize_cq(cq_.get(), 3));
  }

  void multicast() {
    constexpr ibv_gid kGroup{
        .raw = {0xff, 0x12, 0x40, 0x1b, 0xff, 0xff, 0, 0, 0, 0, 0, 0, 0, 0, 0, 9}};
    constexpr u16 kGroupLid = 0xc009;
    const auto qp = device_.create_qp(cq_.get(), kDepth, IBV_QPT_UD);
    must(ibv_attach_mcast(qp.get(), &kGroup, kGroupLid));
    must(ibv_detach_mcast(qp.get(), &kGroup, kGroupLid));
  }

  // A flushed receive makes a completion event, and a QP in error on an SRQ an asynchronous one.
  void events() {
    const auto channel = made(ibv_create_comp_channel(device_.context()), ibv_destroy_comp_channel);
    const auto cq =
        made(ibv_create_cq(device_.context(), 15, nullptr, channel.get(), 0), ibv_destroy_cq);
    ibv_modify_cq_attr pace{IBV_CQ_ATTR_MODERATE, {.cq_count = 4, .cq_period = 16}};
    must(ibv_modify_cq(cq.get(), &pace));
    must(ibv_req_notify_cq(cq.get(), 0));
    const auto flushed = device_.create_qp(cq.get(), kDepth);
    must(receive(flushed.get(), {}));
    must(move_to(flushed.get(), IBV_QPS_ERR));
    ibv_cq* notified = nullptr;
    void* context = nullptr;
    require(is_readable(channel->fd) && ibv_get_cq_event(channel.get(), &notified, &context) == 0,
            "awaiting a completion event");
    ibv_ack_cq_events(notified, 1);

    const auto srq = device_.create_srq(kDepth);
    const auto sharing = device_.create_qp(cq.get(), kDepth, IBV_QPT_RC, srq.get());
    must(move_to(sharing.get(), IBV_QPS_ERR));
    require(next_event(device_.context()).event_type == IBV_EVENT_QP_LAST_WQE_REACHED,
            "hearing of the last WQE");
  }

  // The program leaves its objects for the driver to destroy.
  void abandon() {
    constexpr ibv_gid kGroup{.raw = {0xff, 0x12}};
    const auto srq = device_.create_srq(kDepth);
    const auto qp = device_.create_qp(cq_.get(), kDepth, IBV_QPT_UD, srq.get());
    connect(qp.get(), {});
    must(ibv_attach_mcast(qp.get(), &kGroup, 0xc001));
    _exit(0);
  }

  // A frame goes from one context to a flow of another, which the card loops back.
  void raw_packets() {
    const Device other;
    const Endpoint sender(device_, {.type = IBV_QPT_RAW_PACKET});
    const Endpoint receiver(other, {.type = IBV_QPT_RAW_PACKET});
    for (const ibv_qp_state state : {IBV_QPS_RTR, IBV_QPS_RTS}) {
      must(move_to(sender.qp.get(), state));
      must(move_to(receiver.qp.get(), state));
    }
    struct {
      ibv_flow_attr attr{.size = sizeof attr + sizeof ethernet, .num_of_specs = 1, .port = 1};
      ibv_flow_spec_eth ethernet{.type = IBV_FLOW_SPEC_ETH,
                                 .size = sizeof ethernet,
                                 .val = {.ether_type = 0x8888},
                                 .mask = {.ether_type = 0xffff}};
    } rule;
    const auto flow = made(ibv_create_flow(receiver.qp.get(), &rule.attr), ibv_destroy_flow);
    const Bytes frame = sender.bytes(0, 700);
    fill(frame, 1);
    std::ranges::fill(frame.first(6), 0xff);
    std::ranges::fill(frame.subspan(12, 2), 0x88);
    post_receive(receiver.qp.get(), receiver.part(0, kPageSize));
    perform(sender.qp.get(), {.local = sender.part(0, frame.size())});
    require(std::ranges::equal(frame, receiver.bytes(0, await_success(receiver.cq.get()).byte_len)),
            "receiving the frame");
  }

 private:
  static void set_limit(ibv_srq* srq) {
    for (u32 i = 0; i < 4; ++i) must(receive(srq, {}));
    ibv_srq_attr attr{.srq_limit = 2};
    must(ibv_modify_srq(srq, &attr, IBV_SRQ_LIMIT));
    must(ibv_query_srq(srq, &attr));
  }

  Device device_;
  Owned<ibv_cq> cq_ = device_.create_cq(15);
};

}  // namespace
}  // namespace uhca::test

int main(int argc, char** argv) try {
  using uhca::test::Tour;
  const std::map<std::string_view, void (Tour::*)()> subjects{
      {"RC", &Tour::reliable_connection}, {"registration", &Tour::registration},
      {"UD", &Tour::datagrams},           {"UC", &Tour::unreliable_connection},
      {"SRQ", &Tour::shared_queue},       {"XRC", &Tour::extended_connection},
      {"resize", &Tour::resize},          {"multicast", &Tour::multicast},
      {"events", &Tour::events},          {"abandon", &Tour::abandon},
      {"raw", &Tour::raw_packets}};
  uhca::test::require(argc == 2 && subjects.contains(argv[1]), "naming a subject");
  alarm(300);
  (Tour().*subjects.at(argv[1]))();
} catch (const std::exception& error) {
  std::cerr << "tour: " << error.what() << '\n';
  return 1;
}
