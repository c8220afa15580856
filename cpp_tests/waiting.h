#pragma once

#include <chrono>
#include <thread>

namespace pgsim::test {

using namespace std::chrono_literals;

// Long enough for something that should not happen to have happened.
constexpr auto kSettle = 100ms;

template <class Predicate>
bool eventually(Predicate holds, std::chrono::seconds limit = 60s) {
  const auto deadline = std::chrono::steady_clock::now() + limit;
  while (!holds() && std::chrono::steady_clock::now() < deadline) {
    std::this_thread::sleep_for(2ms);
  }
  return holds();
}

}  // namespace pgsim::test
