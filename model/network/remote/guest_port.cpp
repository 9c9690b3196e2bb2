#include "model/network/remote/guest_port.h"

#include <sys/socket.h>

#include "ib/frame_codec.h"

namespace uhca::model {
namespace {

// So many frames wait for a guest that is slow, and any more are lost.
constexpr size_t kMostFramesForAGuest = 4096;
// The loop serves its other descriptors after this many frames.
constexpr size_t kGuestFramesPerTurn = 64;

}  // namespace

Result<std::unique_ptr<GuestPort>> GuestPort::open(EventLoop& loop, Fabric& fabric, PortId port,
                                                   Fd socket) {
  int type = 0;
  socklen_t size = sizeof type;
  if (getsockopt(socket.get(), SOL_SOCKET, SO_TYPE, &type, &size) != 0 || type != SOCK_DGRAM)
    return fail(EBADF, "a guest's frames need a datagram socket");
  std::unique_ptr<GuestPort> made(new GuestPort(loop, fabric, port, std::move(socket)));
  made->watch_ = TRY(loop.watch(made->socket_.get(), EPOLLIN, [self = made.get()](u32 events) {
    if ((events & EPOLLOUT) != 0) self->send_waiting();
    if (events != EPOLLOUT) self->receive();
    if ((events & EPOLLHUP) != 0) self->watch_.cancel();
  }));
  return made;
}

// The guest chooses its own MTU, so the port takes the longest frames.
GuestPort::GuestPort(EventLoop& loop, Fabric& fabric, PortId port, Fd socket)
    : loop_(loop),
      fabric_(fabric),
      port_(port),
      cards_frame_limit_(fabric.subnet()[port].frame_limit),
      socket_(std::move(socket)) {
  fabric_.replace_adapter(port_, this);
  fabric_.set_frame_limit(port_, kLongestFrame);
  fabric_.set_enabled(port_, true);
}

GuestPort::~GuestPort() {
  fabric_.replace_adapter(port_, nullptr);
  fabric_.set_frame_limit(port_, cards_frame_limit_);
}

// A guest that has stopped reading, as one does whose interface is down, holds up no other host.
size_t GuestPort::packets_waiting() const {
  constexpr Duration kPatience = 1s;
  return waiting_.empty() || Clock::now() - last_taken_ > kPatience ? 0 : waiting_.size();
}

// Any other failure means that QEMU has gone, and the frame is lost.
bool GuestPort::pass_on(ConstBytes frame) {
  return ::send(socket_.get(), frame.data(), frame.size(), MSG_DONTWAIT | MSG_NOSIGNAL) >= 0 ||
         errno != EAGAIN;
}

void GuestPort::send(ConstBytes frame) {
  if (waiting_.empty()) {
    if (pass_on(frame)) return;
    last_taken_ = Clock::now();
    loop_.change_events(watch_, EPOLLIN | EPOLLOUT);
  }
  if (waiting_.size() < kMostFramesForAGuest) waiting_.emplace_back(frame.begin(), frame.end());
}

void GuestPort::send_waiting() {
  last_taken_ = Clock::now();
  while (!waiting_.empty() && pass_on(waiting_.front())) waiting_.pop_front();
  if (waiting_.empty()) loop_.change_events(watch_, EPOLLIN);
}

// A frame that the buffer cuts short is still too long for the port, which counts and drops it.
void GuestPort::receive() {
  std::array<u8, kLongestFrame> buffer;
  for (size_t count = 0; count < kGuestFramesPerTurn; ++count) {
    const ssize_t length = recv(socket_.get(), buffer.data(), buffer.size(), MSG_DONTWAIT);
    if (length <= 0) return;
    if (auto packet = ib::plain_frame({buffer.begin(), buffer.begin() + length}))
      fabric_.transmit(port_, std::move(*packet));
  }
}

}  // namespace uhca::model
