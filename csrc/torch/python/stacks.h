#pragma once

#include <c10/util/ThreadLocalDebugInfo.h>
#include <c10/util/flat_hash_map.h>

#include <mutex>

#include "core/order/race_log.h"

namespace pgsim {

// Gives each different Python stack a number, at a cost that every operator can bear.
class Stacks {
 public:
  // Each is the start of some files' paths.
  struct Folders {
    std::vector<std::string> own;        // Their frames are left out.
    std::vector<std::string> framework;  // Their lines are not the user's.
    std::string standardLibrary;         // Nor are its, but those of packages under it may be.
  };

  // The function gives the mangled type of the node that autograd is running on its thread, or
  // null.
  Stacks(Folders folders, const char* (*typeOfCurrentNode)())
      : folders_(std::move(folders)), typeOfCurrentNode_(typeOfCurrentNode) {}

  // Zero stands for an unknown one.
  uint32_t capture();
  StackText describe(uint32_t stack);
  // Call before Python frees the frames of its daemon threads.
  void close();

  // While it lives, this thread's stack lies under those of the threads that autograd runs for it.
  c10::DebugInfoGuard lend();

 private:
  struct Frame {
    std::string place;  // Empty for a node of autograd's graph.
    std::string function;
    bool isUsers;
  };

  template <class Make>
  void appendFrame(std::vector<uint32_t>& stack, uint64_t hash, Make make);
  bool isUsers(const std::string& file) const;

  const Folders folders_;
  const char* (*const typeOfCurrentNode_)();

  std::mutex mutex_;  // Guards the rest.
  bool isClosed_ = false;
  std::vector<Frame> frames_;
  std::vector<std::vector<uint32_t>> stacks_{1};
  ska::flat_hash_map<uint64_t, uint32_t> frameNumbers_;
  ska::flat_hash_map<uint64_t, uint32_t> stackNumbers_;
};

}  // namespace pgsim
