#include "model/pci/qtest.h"

#include <sys/socket.h>

#include <array>
#include <cstdlib>

namespace uhca::model {

Result<> Qtest::start() {
  watch_ = TRY(loop_.watch(socket_.get(), EPOLLIN, [this](u32 events) {
    if ((events & EPOLLOUT) != 0) flush();
    receive();
  }));
  return {};
}

void Qtest::request(const std::string& line, std::function<void(u64)> answer) {
  if (!watch_.pending()) return;  // QEMU has gone.
  answers_.push_back(std::move(answer));
  unsent_ += line + '\n';
  flush();
}

void Qtest::flush() {
  const ssize_t sent =
      send(socket_.get(), unsent_.data(), unsent_.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
  if (sent > 0) unsent_.erase(0, sent);
  if (std::exchange(awaiting_room_, !unsent_.empty()) != !unsent_.empty()) {
    loop_.change_events(watch_, awaiting_room_ ? EPOLLIN | EPOLLOUT : EPOLLIN);
  }
}

// Each reply is a line: "OK", and for a read the value.
void Qtest::receive() {
  std::array<char, 1024> buffer;
  const ssize_t length = recv(socket_.get(), buffer.data(), buffer.size(), MSG_DONTWAIT);
  if (length < 0 && errno == EAGAIN) return;
  if (length <= 0) return watch_.cancel();
  unread_.append(buffer.data(), length);
  for (size_t end = 0; !answers_.empty() && (end = unread_.find('\n')) != std::string::npos;) {
    const u64 value = unread_.starts_with("OK ") ? std::strtoull(&unread_[3], nullptr, 16) : 0;
    unread_.erase(0, end + 1);
    const auto answer = std::move(answers_.front());
    answers_.pop_front();
    if (answer) answer(value);
  }
}

}  // namespace uhca::model
