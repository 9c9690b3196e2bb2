#include "daemon/fabric/sessions.h"

#include "hw/trace/decode.h"
#include "ib/roce.h"

namespace uhca::daemon {
namespace {

struct GuestSession final : Session {
  Result<> handle(Request& request) override {
    return request.op() == ipc::Op::kLendCard ? traced : Session::handle(request);
  }

  void write_trace(std::string line) {
    if (!trace || !traced) return;
    line += '\n';
    errno = ENOSPC;  // A short write sets no errno, and means that the disk is full.
    if (write(trace.get(), line.data(), line.size()) != std::ssize(line)) {
      traced = fail_errno("writing the trace");
    }
  }

  ObserverToken loan;
  Fd trace;
  Result<> traced;
  std::unique_ptr<software::Card> card;
};

struct GuestPortSession final : Session {
  ObserverToken loan;
  std::shared_ptr<void> port;
};

std::string describe_first_port(const Fabric& fabric, u32 node, const software::Gid& link_local) {
  const EthernetSettings& settings = fabric.options().ethernet;
  std::vector<InterfaceAddress> own = fabric.addresses().listed_for(link_local, false);
  std::ranges::copy(fabric.addresses().host_addresses(node, 0), std::back_inserter(own));
  std::string text = fmt::format(
      "{} port_mtu={} port_vlan={} port_addresses=", ib::to_string(ib::mac_in(link_local)),
      settings.mtu.value_or(ib::kUsualEthernetMtu), settings.vlan.value_or(0));
  for (const auto& [address, prefix] : own) {
    // A kernel needs a prefix, and gets the one that a host's namespace would.
    const u8 usual = address.family == AF_INET ? 24 : 64;
    text += fmt::format("{}/{},", address.to_string(), prefix != 0 ? prefix : usual);
  }
  text += " port_gateways=";
  for (const SocketAddress& gateway : settings.gateways) text += gateway.to_string() + ",";
  return text;
}

class CaptureSession final : public Session {
 public:
  explicit CaptureSession(software::Backend* backend) : backend_(backend) {}
  ~CaptureSession() override { (void)stop(); }

  Result<> handle(Request& request) override {
    return request.op() == ipc::Op::kCapture ? stop() : Session::handle(request);
  }

 private:
  Result<> stop() {
    return backend_ != nullptr ? std::exchange(backend_, nullptr)->stop_capture() : Result<>();
  }

  software::Backend* backend_;
};

bool is_disk(const Disks& disks, const Fd& file) {
  struct stat status{};
  return fstat(file.get(), &status) == 0 &&
         find_disk(disks, {status.st_dev, status.st_ino}) != nullptr;
}

}  // namespace

Result<> lend_card(Fabric& fabric, Request& request) {
  software::Backend* backend = TRY(fabric.backend());
  const u32 node = TRY(fabric.find_node(request.text()));
  auto session = std::make_unique<GuestSession>();
  GuestSession* guest = session.get();
  guest->loan = TRY(fabric.lend(node));
  guest->trace = request.take_descriptor(2);
  const auto explain = [guest, record = fabric.explainer(node)](std::string_view cause) {
    record(cause);
    guest->write_trace(fmt::format("# {}", cause));
  };
  const auto trace = [guest](ConstBytes in, ConstBytes out) {
    if (guest->trace) guest->write_trace(hw::decode_command(in, out));
  };
  guest->card = TRY(backend->make_card(node, 0, explain));
  TRY(guest->card->serve_guest(request.take_descriptor(0), request.take_descriptor(1), trace));
  request.connection().adopt(std::move(session));
  return {};
}

Result<> lend_port(Fabric& fabric, Request& request) {
  software::Backend* backend = TRY(fabric.backend());
  if (!backend->is_ethernet()) {
    return fail(EINVAL,
                "rxe needs Ethernet, and this fabric is InfiniBand: start it with --link-layer "
                "ethernet, or use --driver linux");
  }
  const u32 node = TRY(fabric.find_node(request.text()));
  auto session = std::make_unique<GuestPortSession>();
  session->loan = TRY(fabric.lend(node));
  const u8 port = fabric.addresses().host(node)->addressed_ports().front();
  session->port = TRY(backend->serve_guest_port(node, port, request.take_descriptor(0)));
  request.append(ipc::text_bytes(describe_first_port(fabric, node, backend->gid_of(node, port))));
  request.connection().adopt(std::move(session));
  return {};
}

// The client opens the file, so the daemon writes nothing that the client could not.
Result<> capture(Fabric& fabric, Request& request) {
  const bool lasting = TRY(request.read<u8>()) != 0;
  const Fd file = request.take_descriptor(0);
  if (!file) return fail(EBADF, "a capture needs a file");
  if (is_disk(fabric.options().disks, file))
    return fail(EBUSY, "--capture: that file is a --disk, which it would erase: name another");
  software::Backend* backend = TRY(fabric.backend());
  TRY(backend->start_capture(fmt::format("/proc/self/fd/{}", file.get())));
  if (!lasting) request.connection().adopt(std::make_unique<CaptureSession>(backend));
  return {};
}

}  // namespace uhca::daemon
