#include "core/order/checker.h"

#include <gtest/gtest.h>

#include <set>

#include "core/order/views.h"

namespace pgsim::test {
namespace {

using Pairs = std::set<std::pair<uint32_t, uint32_t>>;

// An access's stack is its number in the test's program.
struct Witness : Program {
  Witness() { checker.start(*this); }

  uint32_t captureStack() override { return next; }
  bool isPolling() override { return polls; }
  void report(const Race& race) override {
    pairs.emplace(race.first.origin.stack, race.second.origin.stack);
    last = race;
  }

  void launch(Timeline& stream, Access access, Origin::Kind kind = Origin::Kind::Operator) {
    checker.launch(stream, {"op", next++, kind}, {&access, 1});
  }
  void observeAsAllocator(const Timeline& stream) {
    polls = false;
    checker.observe(checker.mark(stream));
  }

  RaceChecker checker;
  uint32_t next = 0;
  bool polls = true;
  Pairs pairs;
  Race last{};
};

// The definition, with no clocks: a graph of every step, searched for a path between each pair.
class BruteForce {
 public:
  static constexpr int kHost = -1;

  // Returns the new step, which follows the stream's last one, the host's and `also`.
  int add(int stream, std::optional<int> also = {}) {
    std::vector<bool> before(steps_.size());
    for (const auto parent : {lastOn(stream), lastOn(kHost), also}) {
      for (size_t step = 0; parent && step <= size_t(*parent); ++step) {
        before[step] = before[step] || step == size_t(*parent) || steps_[*parent].before[step];
      }
    }
    steps_.push_back({stream, std::move(before)});
    return last_[stream] = steps_.size() - 1;
  }

  void access(int stream, uint32_t number, const View& view, bool writes) {
    Step& second = steps_[add(stream)];
    std::set<int> reported{kHost};
    for (size_t step = second.before.size(); step-- > 0;) {
      const Step& first = steps_[step];
      if (!second.before[step] && (writes || first.writes) && (first.bytes & view.bytes).any() &&
          reported.insert(first.stream).second) {
        pairs.emplace(first.number, number);
      }
    }
    second.number = number;
    second.bytes = view.bytes;
    second.writes = writes;
  }

  Pairs pairs;

 private:
  struct Step {
    int stream;
    std::vector<bool> before;
    uint32_t number = 0;
    std::bitset<kMemoryBytes> bytes{};
    bool writes = false;
  };

  std::optional<int> lastOn(int stream) {
    return last_.contains(stream) ? std::optional(last_[stream]) : std::nullopt;
  }

  std::vector<Step> steps_;
  std::map<int, int> last_;
};

// Returns the number of races. Out of `oddsOfAWait` steps, about four order something.
size_t compareOnRandomProgram(unsigned seed, int steps, unsigned oddsOfAWait) {
  std::mt19937 random(seed);
  Witness witness;
  BruteForce definition;
  std::vector<Timeline> streams(2 + random() % 3);
  std::vector<std::pair<VectorClock, std::optional<int>>> events(3);
  std::vector<View> views;
  std::generate_n(std::back_inserter(views), 12, [&] { return randomView(random); });
  views.push_back(someOf(views[0], random));

  for (int step = 0; step < steps; ++step) {
    const int stream = random() % streams.size();
    auto& [clock, place] = events[random() % events.size()];
    const View& view = views[random() % views.size()];
    const Access access{view.footprint, random() % 3 == 0 ? Access::kWrite : Access::kRead};
    switch (random() % oddsOfAWait) {
      case 0:
        clock = witness.checker.mark(streams[stream]);
        place = definition.add(stream);
        break;
      case 1:
        witness.checker.wait(streams[stream], clock);
        definition.add(stream, place);
        break;
      case 2:
        witness.checker.reach(clock);
        definition.add(BruteForce::kHost, place);
        break;
      case 3:
        witness.polls = random() % 2 == 0;
        witness.checker.observe(clock);
        definition.add(BruteForce::kHost, witness.polls ? place : std::nullopt);
        break;
      case 4:
        definition.access(BruteForce::kHost, witness.next, view, access.mode);
        witness.checker.accessFromHost("op", access);
        ++witness.next;
        break;
      default:
        definition.access(stream, witness.next, view, access.mode);
        witness.launch(streams[stream], access);
    }
  }
  EXPECT_EQ(witness.pairs, definition.pairs) << "seed " << seed;
  return definition.pairs.size();
}

TEST(RaceCheckerTest, AgreesWithTheDefinitionOnShortPrograms) {
  int racy = 0;
  for (unsigned seed = 0; seed < 400; ++seed) {
    racy += compareOnRandomProgram(seed, 8 + seed % 20, 7) != 0;
  }
  EXPECT_GT(racy, 100);
  EXPECT_LT(racy, 350);
}

TEST(RaceCheckerTest, AgreesWithTheDefinitionOnProgramsThatOutgrowTheHistory) {
  for (unsigned seed = 0; seed < 3; ++seed) {
    EXPECT_GT(compareOnRandomProgram(seed, 1300, 1000), 0u);
  }
}

constexpr ByteRange kBlock{1000, 2000};
const Access kReadBlock{kBlock, Access::kRead};
const Access kWriteBlock{kBlock, Access::kWrite};

TEST(RaceCheckerTest, KeepsLittleOfALoopThatNeverWaitsAndStillKnowsItsStart) {
  Witness witness;
  Timeline main, side;
  witness.launch(main, kWriteBlock);
  for (uintptr_t step = 0; step < 20000; ++step) {
    witness.launch(main, {ByteRange{step % 50, step % 50 + 1}, Access::Mode(step % 3 == 0)});
  }
  EXPECT_LE(witness.checker.size(), 256u);
  witness.launch(side, kReadBlock);
  EXPECT_EQ(witness.pairs, (Pairs{{0, 20001}}));
}

TEST(RaceCheckerTest, ViewsThatNeverRepeatAreBounded) {
  Witness witness;
  Timeline main;
  for (uintptr_t step = 0; step < 3 * AccessHistory::kMostViews; ++step) {
    witness.launch(main, {ByteRange{step, step + 1}, Access::kWrite});
  }
  EXPECT_LE(witness.checker.size(), 2 * AccessHistory::kMostViews);
}

TEST(RaceCheckerTest, AnAllocatorsPollExcusesOnlyTheBlockThatWaitedForIt) {
  for (const bool wasHeld : {false, true}) {
    Witness witness;
    Timeline main, side;
    witness.launch(side, kReadBlock);
    if (!wasHeld) {
      witness.observeAsAllocator(side);
    }
    witness.checker.startFreeing(kBlock);
    if (wasHeld) {
      witness.observeAsAllocator(side);
    }
    witness.checker.finishFreeing(kBlock, main);
    witness.launch(main, kWriteBlock);
    EXPECT_EQ(witness.pairs.empty(), wasHeld);
    EXPECT_TRUE(wasHeld || witness.last.reuse == Race::Reuse::AfterOtherStream);
  }
}

TEST(RaceCheckerTest, AWatchdogsPollExcusesACollectivesTensorOnlyOnceItIsFreed) {
  for (const bool isFreed : {false, true}) {
    Witness witness;
    Timeline main, own;
    witness.launch(own, kWriteBlock, Origin::Kind::AsyncCollective);
    witness.observeAsAllocator(own);
    if (isFreed) {
      witness.checker.startFreeing(kBlock);
      witness.checker.finishFreeing(kBlock, main);
    }
    witness.launch(main, kWriteBlock);
    EXPECT_EQ(witness.pairs.empty(), isFreed);
  }
}

TEST(RaceCheckerTest, JudgesIndicesThatComeLateWhenTheyCome) {
  for (const uintptr_t picked : {1000, 1500}) {
    Witness witness;
    Timeline main, side;
    const auto selection = std::make_shared<GivenSelection>();
    selection->isKnown = false;
    witness.launch(main, {Footprint(kBlock).narrowedTo(selection), Access::kWrite});
    witness.launch(side, {ByteRange{1400, 1600}, Access::kRead});
    EXPECT_TRUE(witness.pairs.empty());
    selection->picked = {{picked, picked + 4}};
    selection->isKnown = true;
    witness.checker.reach(witness.checker.mark(main));
    EXPECT_EQ(witness.pairs.size(), picked == 1500);
  }
}

TEST(RaceCheckerTest, PgsimsOwnWaitsOrderNothing) {
  Witness witness;
  Timeline main, side;
  witness.launch(side, kWriteBlock);
  {
    const RaceChecker::Unseen unseen;
    witness.checker.reach(witness.checker.mark(side));
  }
  witness.launch(main, kReadBlock);
  EXPECT_EQ(witness.pairs.size(), 1u);
}

}  // namespace
}  // namespace pgsim::test
