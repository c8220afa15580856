#pragma once

#include <atomic>
#include <functional>
#include <memory>

namespace pgsim {

// Travels with a fault from the moment that it matched to its effect. A fault has fired only once
// the effect confirms it. Copies share one receipt, and an empty one does nothing.
class Receipt {
 public:
  Receipt() = default;
  // `ifDropped` runs if the last copy goes with no confirmation.
  Receipt(std::function<void()> ifConfirmed, std::function<void()> ifDropped)
      : state_(new State{std::move(ifConfirmed), std::move(ifDropped)}) {}

  void confirm() const {
    if (state_ && !state_->isConfirmed.exchange(true)) {
      state_->ifConfirmed();
    }
  }

 private:
  struct State {
    std::function<void()> ifConfirmed;
    std::function<void()> ifDropped;
    std::atomic<bool> isConfirmed{false};

    ~State() {
      if (!isConfirmed) {
        ifDropped();
      }
    }
  };

  std::shared_ptr<State> state_;
};

}  // namespace pgsim
