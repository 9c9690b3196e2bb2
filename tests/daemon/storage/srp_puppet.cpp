// An initiator's end of the wire, on stock librdmacm and libibumad. It knows nothing of SRP: a test
// gives it each message as a line of hexadecimal digits. It first prints the key of its memory,
// whose addresses start at zero.
#include <arpa/inet.h>
#include <fmt/format.h>
#include <infiniband/ib.h>
#include <infiniband/umad.h>
#include <infiniband/umad_types.h>
#include <rdma/rdma_cma.h>

#include <iostream>

#include "tests/support/endpoint.h"

namespace uhca::test {
namespace {

constexpr u32 kDataBytes = 2 << 20;
constexpr u32 kSlots = 128;  // The slots for responses follow the data, and then come requests.
constexpr u32 kSlotBytes = 1024;

template <class T>
T next_word() {
  T value{};
  std::cin >> value;
  return value;
}

Data next_bytes() {
  const auto digits = next_word<std::string>();
  Data bytes;
  for (size_t i = 0; i < digits.size(); i += 2)
    bytes.push_back(std::stoi(digits.substr(i, 2), nullptr, 16));
  return bytes;
}

std::string digits_of(ConstBytes bytes) { return fmt::format("{:02x}", fmt::join(bytes, "")); }

class SrpPuppet {
 public:
  SrpPuppet() {
    require(rdma_create_id(events_, &id_, nullptr, RDMA_PS_IB) == 0, "rdma_create_id");
    const Device device;
    ibv_gid own{};
    must(ibv_query_gid(device.context(), 1, 0, &own));
    sockaddr_ib source{.sib_family = AF_IB, .sib_pkey = 0xffff};
    std::ranges::copy(own.raw, source.sib_addr.sib_raw);
    require(rdma_bind_addr(id_, reinterpret_cast<sockaddr*>(&source)) == 0, "rdma_bind_addr");
    pd_ = ibv_alloc_pd(id_->verbs);
    mr_ = ibv_reg_mr_iova(pd_, pages_.data(), pages_.bytes().size(), 0, kAllAccess);
    require(mr_ != nullptr, "ibv_reg_mr_iova");
    std::cout << mr_->rkey << '\n';
  }

  std::string answer(const std::string& verb) {
    if (verb == "mad") return ask_agent();
    if (verb == "login") return log_in();
    if (verb == "event") return rdma_event_str(next_event().event);
    if (verb == "send") return send();
    if (verb == "receive") return receive();
    if (verb == "poll") return poll_once();
    const Bytes memory = pages_.bytes().subspan(next_word<u32>());
    if (verb == "get") return digits_of(memory.first(next_word<u32>()));
    require(verb == "put", "a known verb");
    std::ranges::copy(next_bytes(), memory.begin());
    return "ok";
  }

 private:
  static std::string ask_agent() {
    const int port = umad_open_port(nullptr, 0);
    const int agent = umad_register(port, UMAD_CLASS_DEVICE_MGMT, 1, 0, nullptr);
    int length = 256;
    Data packet(umad_size() + length);
    u8* mad = static_cast<u8*>(umad_get_mad(packet.data()));
    umad_set_addr(packet.data(), next_word<int>(), 1, 0, UMAD_QKEY);
    std::ranges::copy(next_bytes(), mad);
    require(umad_send(port, agent, packet.data(), length, 20'000, 1) == 0, "umad_send");
    require(umad_recv(port, packet.data(), &length, kPatience.count()) >= 0, "umad_recv");
    umad_close_port(port);
    return digits_of({mad, 256});
  }

  // The event's private data goes to `private_data_`.
  rdma_cm_event next_event() {
    rdma_cm_event* event = nullptr;
    require(is_readable(events_->fd) && rdma_get_cm_event(events_, &event) == 0, "an event");
    const rdma_cm_event copy = *event;
    private_data_ = digits_of(
        {static_cast<const u8*>(copy.param.conn.private_data), copy.param.conn.private_data_len});
    rdma_ack_cm_event(event);
    return copy;
  }

  // Takes a GID, a service ID and the private data.
  std::string log_in() {
    sockaddr_ib target{.sib_family = AF_IB, .sib_pkey = 0xffff, .sib_sid_mask = ~u64{0}};
    std::ranges::copy(next_bytes(), target.sib_addr.sib_raw);
    target.sib_sid = from_bytes<u64>(next_bytes());
    const Data request = next_bytes();
    must(rdma_resolve_addr(id_, nullptr, reinterpret_cast<sockaddr*>(&target), kPatience.count()));
    require(next_event().event == RDMA_CM_EVENT_ADDR_RESOLVED, "an address");
    must(rdma_resolve_route(id_, kPatience.count()));
    require(next_event().event == RDMA_CM_EVENT_ROUTE_RESOLVED, "a route");
    ibv_qp_init_attr shape{.cap = {1, kSlots, 1, 1}, .qp_type = IBV_QPT_RC};
    must(rdma_create_qp(id_, pd_, &shape));
    for (u64 slot = 0; slot < kSlots; ++slot) offer_slot(slot);
    rdma_conn_param parameters{.private_data = request.data(),
                               .private_data_len = static_cast<u8>(request.size()),
                               .responder_resources = 4,
                               .retry_count = 2,
                               .rnr_retry_count = 7};
    must(rdma_connect(id_, &parameters));
    const int rejection = next_event().status;
    return fmt::format("{} {}", rejection, private_data_);
  }

  void offer_slot(u64 slot) {
    post_receive(id_->qp, {kDataBytes + slot * kSlotBytes, kSlotBytes, mr_->lkey}, slot);
  }

  std::string send() {
    constexpr u64 kPlace = kDataBytes + kSlots * kSlotBytes;
    const Data request = next_bytes();
    std::ranges::copy(request, pages_.data() + kPlace);
    post(id_->qp, {.local = {kPlace, static_cast<u32>(request.size()), mr_->lkey}});
    return ibv_wc_status_str(await(id_->send_cq).status);
  }

  std::string take(const ibv_wc& wc) {
    require(wc.status == IBV_WC_SUCCESS, "a response");
    std::string iu =
        digits_of(pages_.bytes().subspan(kDataBytes + wc.wr_id * kSlotBytes, wc.byte_len));
    offer_slot(wc.wr_id);
    return iu;
  }

  std::string receive() { return take(await(id_->recv_cq)); }

  std::string poll_once() {
    const auto wc = poll(id_->recv_cq);
    return wc ? take(*wc) : "nothing";
  }

  rdma_event_channel* events_ = rdma_create_event_channel();
  rdma_cm_id* id_ = nullptr;
  Pages pages_{2 * kDataBytes};
  ibv_pd* pd_ = nullptr;
  ibv_mr* mr_ = nullptr;
  std::string private_data_;
};

}  // namespace
}  // namespace uhca::test

int main() try {
  uhca::test::SrpPuppet puppet;
  for (std::string verb; std::cin >> verb;) std::cout << puppet.answer(verb) << '\n';
} catch (const std::exception& error) {
  std::cout << error.what() << '\n';
  return 1;
}
