#include <gtest/gtest.h>

#include <random>
#include <thread>

#include "core/injector.h"
#include "temporary_folder.h"

namespace pgsim::test {
namespace {

class FaultsTest : public testing::Test {
 protected:
  FaultsTest() {
    std::ofstream(folder / "events.jsonl");
    std::ofstream(folder / "counters") << std::string(1 << 16, '\0');
  }

  static Fault hangOn(std::vector<int> ranks) {
    Fault fault;
    fault.planIndex = 0;
    fault.ranks = std::move(ranks);
    fault.atCollective = true;
    return fault;
  }

  static Moment collectiveOn(int rank) {
    static const GroupLabel group{"0", "default_pg"};
    return {.op = "all_reduce", .group = &group, .identity = Identity{rank, 4}};
  }

  TemporaryFolder folder;
};

TEST_F(FaultsTest, SeededFaultsFireAtTheNthMomentThatMatchesEveryKey) {
  std::mt19937 random(3);
  const std::string ops[] = {"all_reduce", "barrier"};
  const GroupLabel groups[] = {{"0", "default_pg"}, {"1", "tp"}};
  const auto maybe = [&]<class T>(T value) {
    return random() % 2 == 0 ? std::optional(value) : std::nullopt;
  };
  int everFired = 0;
  for (int trial = 0; trial < 500; ++trial) {
    const size_t op = random() % 2, group = random() % 2;
    Fault fault = hangOn({static_cast<int>(random() % 2)});
    fault.op = maybe(ops[op]);
    fault.group = maybe(random() % 2 ? groups[group].name : groups[group].description);
    fault.step = maybe(1 + random() % 3);
    fault.seq = maybe(1 + random() % 3);
    fault.nth = maybe(1 + random() % 3);
    Job job;
    Matcher matcher(job);
    matcher.arm(fault);

    uint64_t matches = 0;
    for (int event = 0; event < 40; ++event) {
      const size_t atOp = random() % 2, atGroup = random() % 2;
      const Moment moment{ops[atOp], &groups[atGroup], 1 + random() % 3, 1 + random() % 3,
                          Identity{1, 2}};
      const bool matching = fault.ranks[0] == 1 && (!fault.op || atOp == op) &&
                            (!fault.group || atGroup == group) &&
                            fault.step.value_or(moment.step) == moment.step &&
                            fault.seq.value_or(*moment.seq) == moment.seq;
      const bool fires = matching && ++matches == fault.nth.value_or(1);
      ASSERT_EQ(matcher.match(moment).size(), fires ? 1u : 0u) << "trial " << trial;
      everFired += fires;
    }
  }
  EXPECT_GT(everFired, 100);
}

TEST_F(FaultsTest, AFaultFiresOncePerRankAcrossProcesses) {
  const auto firesInNewProcess = [&](int rank) {
    Job job(folder.path());
    Matcher matcher(job);
    matcher.arm(hangOn({1, 3}));
    return !matcher.match(collectiveOn(rank)).empty();
  };
  EXPECT_TRUE(firesInNewProcess(1));
  EXPECT_FALSE(firesInNewProcess(1));
  EXPECT_FALSE(firesInNewProcess(2));
  EXPECT_TRUE(firesInNewProcess(3));
}

TEST_F(FaultsTest, ARandomRankIsThePickModuloTheWorldSize) {
  Job job;
  Matcher matcher(job);
  Fault fault = hangOn({});
  fault.randomPick = 10;
  matcher.arm(fault);
  EXPECT_TRUE(matcher.match(collectiveOn(1)).empty());
  EXPECT_FALSE(matcher.match(collectiveOn(2)).empty());
}

TEST_F(FaultsTest, ATicketMakesSeveralLibraryCallsOneEvent) {
  Job job;
  Injector injector(job);
  Fault fault = hangOn({0});
  fault.op = "all_to_all";
  fault.nth = 2;
  injector.arm(fault);
  injector.join({0, 1});
  GroupLabel label;
  for (const size_t effects : {0u, 1u}) {
    const Ticket ticket("all_to_all", {"0", "default_pg"}, [] { return 1; });
    EXPECT_EQ(injector.reachCollective("send", label).size(), effects);
    EXPECT_TRUE(injector.reachCollective("recv", label).empty());
  }
  EXPECT_EQ(label.description, "default_pg");
  EXPECT_EQ(job.counter("collectives/0"), 2);
}

TEST_F(FaultsTest, AStallFiresAtTheStartOfItsStep) {
  Job job;
  Injector injector(job);
  int stalls = 0;
  injector.setEffect(FaultKind::DumpStall, [&](const Fault&, const void*) { ++stalls; });
  Fault fault;
  fault.kind = FaultKind::DumpStall;
  fault.planIndex = 0;
  fault.step = 2;
  injector.arm(fault);
  injector.expect({0, 1});
  injector.startStep();
  EXPECT_EQ(stalls, 0);
  injector.startStep();
  EXPECT_EQ(stalls, 1);
}

TEST_F(FaultsTest, CountersMadeAtTheSameTimeAreShared) {
  const auto count = [&] {
    Job job(folder.path());
    for (int i = 0; i < 200; ++i) {
      ++job.counter("counter " + std::to_string(i));
    }
  };
  {
    const std::jthread first(count), second(count);
  }
  Job job(folder.path());
  for (int i = 0; i < 200; ++i) {
    EXPECT_EQ(job.counter("counter " + std::to_string(i)), 2);
  }
}

TEST_F(FaultsTest, TheLogKeepsTextAsText) {
  Job(folder.path()).log("group", {{"name", "a\"b\n"}, {"rank", 3}});
  EXPECT_EQ(folder.read("events.jsonl"), R"({"event":"group","pid":)" + std::to_string(getpid()) +
                                             R"(,"name":"a\u0022b\u000a","rank":3})" + "\n");
}

}  // namespace
}  // namespace pgsim::test
