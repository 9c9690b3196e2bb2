// A list of callbacks, each of which lasts as long as the token that add() returned.
#pragma once

#include <functional>
#include <memory>
#include <vector>

namespace uhca {

using ObserverToken = std::shared_ptr<void>;

template <class... Args>
class Observers {
 public:
  using Callback = std::function<void(Args...)>;

  [[nodiscard]] ObserverToken add(Callback callback) {
    std::erase_if(callbacks_, [](const auto& weak) { return weak.expired(); });
    auto token = std::make_shared<Callback>(std::move(callback));
    callbacks_.push_back(token);
    return token;
  }

  // A callback may add and drop observers, itself included.
  void notify(Args... args) const {
    for (const auto& weak : std::vector(callbacks_)) {
      if (const auto callback = weak.lock()) (*callback)(args...);
    }
  }

 private:
  std::vector<std::weak_ptr<Callback>> callbacks_;
};

}  // namespace uhca
