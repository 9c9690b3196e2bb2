#include "model/network/links/capture.h"

#include <fcntl.h>

#include <ctime>

#include "base/byte_order.h"

namespace uhca::model {
namespace {

constexpr u32 kEthernetLink = 1;
// Wireshark reads InfiniBand from ERF records, as ibdump writes them.
constexpr u32 kErfLink = 197;

struct PcapHeader {
  u32 magic = 0xa1b23c4d;  // This one says that times are in nanoseconds.
  u16 major = 2;
  u16 minor = 4;
  u64 reserved = 0;
  u32 snap_length = 65'535;
  u32 link_type = 0;
};
static_assert(sizeof(PcapHeader) == 24);

struct PcapRecord {
  u32 seconds;
  u32 nanoseconds;
  u32 saved_length;
  u32 length;
};

struct ErfRecord {
  u64 time;      // It counts seconds in 32.32 fixed point, little-endian.
  u8 type = 21;  // InfiniBand
  u8 flags = 4;  // This says that records vary in length.
  be16 record_length;
  be16 losses{0};
  be16 wire_length;
};
static_assert(sizeof(ErfRecord) == 16);

constexpr size_t kCaptureBufferBytes = size_t{1} << 20;

}  // namespace

Result<std::unique_ptr<Capture>> Capture::create(EventLoop& loop, const std::string& path,
                                                 bool is_ethernet) {
  // Opening a FIFO that nobody reads would block for ever.
  Fd file(::open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC | O_NONBLOCK, 0666));
  if (!file || ::fcntl(file.get(), F_SETFL, 0) != 0) return fail_errno("cannot create {}", path);
  auto capture = std::make_unique<Capture>(loop, path, std::move(file), is_ethernet);
  TRY(capture->flush());
  return capture;
}

Capture::Capture(EventLoop& loop, std::string path, Fd file, bool is_ethernet)
    : loop_(loop), path_(std::move(path)), file_(std::move(file)), is_ethernet_(is_ethernet) {
  append(buffer_, bytes_of(PcapHeader{.link_type = is_ethernet ? kEthernetLink : kErfLink}));
}

void Capture::write(ConstBytes frame) {
  if (buffer_.empty()) flush_ = loop_.after({}, [this] { static_cast<void>(flush()); });
  timespec now{};
  ::clock_gettime(CLOCK_REALTIME, &now);
  const auto seconds = static_cast<u32>(now.tv_sec);
  const auto nanoseconds = static_cast<u32>(now.tv_nsec);
  const auto length = static_cast<u16>((is_ethernet_ ? 0 : sizeof(ErfRecord)) + frame.size());
  const u64 time = u64{seconds} << 32 | (u64{nanoseconds} << 32) / 1'000'000'000;
  append(buffer_, bytes_of(PcapRecord{seconds, nanoseconds, length, length}));
  if (!is_ethernet_) {
    append(buffer_, bytes_of(ErfRecord{.time = std::byteswap(big_endian(time)),
                                       .record_length = be16{length},
                                       .wire_length = be16{static_cast<u16>(frame.size())}}));
  }
  append(buffer_, frame);
  if (buffer_.size() >= kCaptureBufferBytes) static_cast<void>(flush());
}

Result<> Capture::flush() {
  for (ConstBytes rest = buffer_; outcome_ && !rest.empty();) {
    const ssize_t written = ::write(file_.get(), rest.data(), rest.size());
    if (written >= 0) {
      rest = rest.subspan(written);
    } else if (errno != EINTR) {
      outcome_ = fail_errno("the capture in {} is cut short", path_);
    }
  }
  buffer_.clear();
  return outcome_;
}

}  // namespace uhca::model
