#include "torch/python/stacks.h"

#include <c10/util/Type.h>

#include <algorithm>
#include <bit>
#include <thread>

#include "torch/python/frames.h"

namespace pgsim {
namespace {

constexpr size_t kMostFrames = 128;
constexpr size_t kMostStacks = 1 << 17;

// Autograd hands a thread's debug information on to its own threads. torch has no use for this
// kind.
c10::DebugInfoKind kindOfLoan() { return c10::DebugInfoKind::TEST_INFO_2; }

struct Loan : c10::DebugInfoBase {
  explicit Loan(uint32_t stack) : stack(stack) {}

  const uint32_t stack;
  const std::thread::id lender = std::this_thread::get_id();
};

bool isUnderAny(const std::string& file, const std::vector<std::string>& folders) {
  return std::ranges::any_of(folders, [&](const auto& one) { return file.starts_with(one); });
}

}  // namespace

bool Stacks::isUsers(const std::string& file) const {
  const bool isStandard =
      file.starts_with(folders_.standardLibrary) && file.find("-packages") == std::string::npos;
  return !isStandard && !isUnderAny(file, folders_.framework);
}

template <class Make>
void Stacks::appendFrame(std::vector<uint32_t>& stack, uint64_t hash, Make make) {
  const auto [number, isNew] = frameNumbers_.emplace(hash, frames_.size());
  if (isNew) {
    frames_.push_back(make());
  }
  stack.push_back(number->second);
}

uint32_t Stacks::capture() {
  const auto* loan = dynamic_cast<Loan*>(c10::ThreadLocalDebugInfo::get(kindOfLoan()));
  const bool borrows = loan != nullptr && loan->lender != std::this_thread::get_id();
  const char* nodeType = borrows ? typeOfCurrentNode_() : nullptr;

  const std::lock_guard lock(mutex_);
  if (isClosed_) {
    return 0;
  }
  std::array<PythonFrame, kMostFrames> room;
  const std::span<PythonFrame> frames = framesOfThisThread(room);
  uint64_t hash = reinterpret_cast<uint64_t>(nodeType) << 17 | (borrows ? loan->stack : 0);
  for (const PythonFrame& frame : frames) {
    hash = (std::rotl(hash, 23) ^ frame.hash()) * 0x9E3779B97F4A7C15;
  }
  if (const auto known = stackNumbers_.find(hash); known != stackNumbers_.end()) {
    return known->second;
  }
  if (stacks_.size() >= kMostStacks) {
    return 0;
  }

  std::vector<uint32_t> stack;
  for (const PythonFrame& frame : frames) {
    appendFrame(stack, frame.hash(), [&] {
      const std::string file = frame.file();
      return Frame{file + ":" + std::to_string(frame.line()), frame.function(), isUsers(file)};
    });
  }
  if (nodeType != nullptr) {
    appendFrame(stack, reinterpret_cast<uint64_t>(nodeType),
                [&] { return Frame{"", c10::demangle(nodeType), false}; });
  }
  if (borrows) {
    std::ranges::copy(stacks_[loan->stack], std::back_inserter(stack));
  }
  stacks_.push_back(std::move(stack));
  return stackNumbers_[hash] = stacks_.size() - 1;
}

StackText Stacks::describe(uint32_t stack) {
  const std::lock_guard lock(mutex_);
  StackText text;
  for (const uint32_t number : stacks_[stack]) {
    const Frame& frame = frames_[number];
    if (isUnderAny(frame.place, folders_.own)) {
      continue;
    }
    if (frame.isUsers && text.source.empty()) {
      text.source = frame.place;
    }
    text.frames += (frame.place.empty() ? "" : frame.place + " in ") + frame.function + "\n";
  }
  return text;
}

void Stacks::close() {
  const std::lock_guard lock(mutex_);
  isClosed_ = true;
}

c10::DebugInfoGuard Stacks::lend() { return {kindOfLoan(), std::make_shared<Loan>(capture())}; }

}  // namespace pgsim
