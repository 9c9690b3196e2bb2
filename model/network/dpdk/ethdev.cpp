// This module gives the daemon an Ethernet port on any DPDK poll-mode driver.
#include "model/network/dpdk/ethdev.h"

#include <rte_eal.h>
#include <rte_errno.h>
#include <rte_ethdev.h>
#include <sched.h>

#include <algorithm>
#include <sstream>
#include <vector>

namespace uhca::model {
namespace {

constexpr u16 kBurst = 32;
constexpr u16 kDescriptors = 1024;
constexpr u32 kBuffers = 4095;
constexpr size_t kMostUnsent = 2048;  // The other buffers are kept for receiving.
constexpr size_t kShortestFrame = RTE_ETHER_MIN_LEN - RTE_ETHER_CRC_LEN;

bool is_virtual_device(const std::string& device) {
  return device.starts_with("net_") || device.starts_with("eth_");
}

// These two drivers refuse to be told of a long MTU, and carry whatever fits their buffers.
bool needs_no_mtu(const std::string& device) {
  return device.starts_with("net_af_packet") || device.starts_with("net_memif");
}

// A buffer holds a frame with its headers, and those that the kernel's packet ring adds.
u16 buffer_bytes(u16 mtu) {
  constexpr size_t kHeaders = 128;
  const size_t bytes = mtu + kHeaders;
  return bytes <= RTE_MBUF_DEFAULT_DATAROOM ? RTE_MBUF_DEFAULT_DATAROOM
                                            : align_up(bytes, kPageSize);
}

// The driver's own buffers must hold a whole frame too. memif garbles one that it has to split.
std::string device_arguments(const EthdevOptions& options) {
  const std::string& device = options.device;
  const u16 bytes = buffer_bytes(options.mtu);
  if (bytes == RTE_MBUF_DEFAULT_DATAROOM) return device;
  if (device.starts_with("net_af_packet") && !device.contains("sz="))
    return fmt::format("{0},framesz={1},blocksz={1}", device, bytes);
  if (device.starts_with("net_memif") && !device.contains("bsize="))
    return fmt::format("{},bsize={}", device, bytes);
  return device;
}

// By default the daemon shares no file with other DPDK programs, and takes huge pages only for a
// device that does DMA.
std::vector<std::string> eal_arguments(const EthdevOptions& options) {
  const bool is_virtual = is_virtual_device(options.device);
  std::vector<std::string> words{"uhca",
                                 "--no-telemetry",
                                 "--log-level=error",
                                 fmt::format("--lcores=0@{}", sched_getcpu()),
                                 is_virtual ? "--vdev" : "-a",
                                 device_arguments(options)};
  const char* memory = is_virtual ? "--no-pci --no-huge --no-shconf -m 64" : "--in-memory";
  std::istringstream rest(options.eal.empty() ? memory : options.eal);
  for (std::string word; rest >> word;) words.push_back(word);
  return words;
}

Result<> start_eal(const EthdevOptions& options) {
  std::vector<std::string> words = eal_arguments(options);
  std::vector<char*> arguments(words.size() + 1);
  std::ranges::transform(words, arguments.begin(), [](std::string& word) { return word.data(); });
  // The EAL pins this thread to a CPU. We undo that, or OpenSM would inherit it.
  cpu_set_t cpus;
  sched_getaffinity(0, sizeof cpus, &cpus);
  const int parsed = rte_eal_init(static_cast<int>(words.size()), arguments.data());
  sched_setaffinity(0, sizeof cpus, &cpus);
  if (parsed >= 0) return {};
  return fail(EIO, "DPDK cannot start with {}: {}", options.device, rte_strerror(rte_errno));
}

class Ethdev final : public Ethernet {
 public:
  ~Ethdev() override {
    rte_pktmbuf_free_bulk(unsent_.data(), unsent_.size());
    if (port_ != RTE_MAX_ETHPORTS) {
      // A kernel's interface would otherwise stay promiscuous.
      if (made_promiscuous_) rte_eth_promiscuous_disable(port_);
      rte_eth_dev_stop(port_);
      rte_eth_dev_close(port_);
    }
    rte_mempool_free(pool_);
    rte_eal_cleanup();
  }

  Result<> start(const EthdevOptions& options) {
    const auto check = [&options](int status, const char* step) -> Result<> {
      if (status >= 0) return {};
      return fail(-status, "cannot {} {}: {}", step, options.device, rte_strerror(-status));
    };
    port_ = rte_eth_find_next(0);
    if (port_ == RTE_MAX_ETHPORTS) {
      return fail(ENODEV, "DPDK made no port of {}: check its arguments and your rights to it",
                  options.device);
    }
    mtu_ = options.mtu;
    const int socket = rte_eth_dev_socket_id(port_);
    const u16 room = buffer_bytes(mtu_) + RTE_PKTMBUF_HEADROOM;
    pool_ = rte_pktmbuf_pool_create("uhca", kBuffers, 2 * kBurst, 0, room, SOCKET_ID_ANY);
    TRY(check(pool_ != nullptr ? 0 : -rte_errno, "allocate buffers for"));

    rte_eth_conf configuration{};
    configuration.rxmode.mtu =
        std::max<u32>(needs_no_mtu(options.device) ? 0 : mtu_, RTE_ETHER_MTU);
    TRY(check(rte_eth_dev_configure(port_, 1, 1, &configuration), "set this MTU and one queue on"));
    u16 receives = kDescriptors;
    u16 sends = kDescriptors;
    TRY(check(rte_eth_dev_adjust_nb_rx_tx_desc(port_, &receives, &sends), "size the queues of"));
    TRY(check(rte_eth_rx_queue_setup(port_, 0, receives, socket, nullptr, pool_), "receive on"));
    TRY(check(rte_eth_tx_queue_setup(port_, 0, sends, socket, nullptr), "send on"));
    rte_ether_addr address{};
    TRY(check(rte_eth_macaddr_get(port_, &address), "read the address of"));
    address_ = std::to_array(address.addr_bytes);
    TRY(check(rte_eth_dev_start(port_), "start"));
    made_promiscuous_ = options.is_promiscuous;
    const int status = made_promiscuous_ ? rte_eth_promiscuous_enable(port_) : 0;
    // A virtual device that has no such mode has no filter either.
    if (status == -ENOTSUP && is_virtual_device(options.device)) return {};
    return check(status, "take frames for every MAC on");
  }

  MacAddress address() const override { return address_; }
  size_t mtu() const override { return mtu_; }
  size_t frames_waiting() const override { return unsent_.size(); }

  bool has_link() const override {
    rte_eth_link link{};
    return rte_eth_link_get_nowait(port_, &link) != 0 || link.link_status != 0;
  }

  void send(ConstBytes head, ConstBytes rest) override {
    rte_mbuf* buffer = unsent_.size() < kMostUnsent ? rte_pktmbuf_alloc(pool_) : nullptr;
    if (buffer == nullptr) return;
    const size_t length = std::max(kShortestFrame, head.size() + rest.size());
    auto* frame = reinterpret_cast<u8*>(rte_pktmbuf_append(buffer, length));
    u8* end = std::copy_n(rest.data(), rest.size(), std::copy_n(head.data(), head.size(), frame));
    std::fill(end, frame + length, 0);
    unsent_.push_back(buffer);
    if (unsent_.size() == kBurst) flush();
  }

  bool poll(const std::function<void(ConstBytes)>& receive) override {
    flush();
    std::array<rte_mbuf*, kBurst> burst;
    const u16 count = rte_eth_rx_burst(port_, 0, burst.data(), kBurst);
    for (const rte_mbuf* buffer : std::span(burst).first(count)) {
      receive({rte_pktmbuf_mtod(buffer, const u8*), buffer->data_len});
    }
    rte_pktmbuf_free_bulk(burst.data(), count);
    return count != 0;
  }

 private:
  // Frames that do not fit in the ring wait for the next call. If the port has no link we drop
  // them, or they would go out stale when it returns.
  void flush() {
    if (unsent_.empty()) return;
    const u16 sent = rte_eth_tx_burst(port_, 0, unsent_.data(), unsent_.size());
    unsent_.erase(unsent_.begin(), unsent_.begin() + sent);
    if (sent == 0 && !has_link()) {
      rte_pktmbuf_free_bulk(unsent_.data(), unsent_.size());
      unsent_.clear();
    }
  }

  u16 port_ = RTE_MAX_ETHPORTS;
  u16 mtu_ = 0;
  bool made_promiscuous_ = false;
  MacAddress address_{};
  rte_mempool* pool_ = nullptr;
  std::vector<rte_mbuf*> unsent_;
};

Result<std::unique_ptr<Ethernet>> open_port(const EthdevOptions& options) {
  TRY(start_eal(options));
  auto port = std::make_unique<Ethdev>();
  TRY(port->start(options));
  return port;
}

}  // namespace

void uhca_open_ethdev(const EthdevOptions& options, Result<std::unique_ptr<Ethernet>>& result) {
  result = open_port(options);
}

}  // namespace uhca::model
