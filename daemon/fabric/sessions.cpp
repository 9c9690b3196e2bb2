#include "daemon/fabric/sessions.h"

#include "hw/trace/decode.h"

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
