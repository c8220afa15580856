#include <gtest/gtest.h>

#include <random>
#include <thread>

#include "core/comm/world.h"
#include "core/faults/injector.h"
#include "job_folder.h"
#include "waiting.h"

namespace pgsim::test {
namespace {

class FaultsTest : public testing::Test {
 protected:
  static Fault hangOn(std::vector<int> ranks) {
    Fault fault;
    fault.kind.acts = FaultKind::Acts::InCall;
    fault.planIndex = 0;
    fault.ranks = std::move(ranks);
    fault.trigger = Trigger::Collective;
    return fault;
  }

  static Moment allReduceMoment() {
    static const GroupLabel group{"0", "default_pg"};
    return {.trigger = Trigger::Collective, .op = "all_reduce", .group = &group};
  }

  // Which of `events` collectives fire, as a string of 0 and 1, in a new process of the job.
  std::string firings(const Fault& fault, int rank, int events, int attempt = 1) {
    Job job(folder.path());
    Matcher matcher(job);
    matcher.arm(fault);
    const Position position{.identity = Identity{rank, 4}, .host = rank / 2, .attempt = attempt};
    std::string fired;
    for (int event = 0; event < events; ++event) {
      fired += matcher.match(position, allReduceMoment()).empty() ? '0' : '1';
    }
    return fired;
  }

  JobFolder folder;
};

TEST_F(FaultsTest, AFaultHasFiredOnlyOnceItsEffectConfirmsIt) {
  Job job(folder.path());
  Injector injector(job);
  injector.takeRank({0, 1});
  injector.arm(hangOn({0}));
  EXPECT_EQ(injector.reach(allReduceMoment()).size(), 1u);
  EXPECT_EQ(job.counter(counters::kFired, 0), 0);

  // The first match was dropped, so the fault is still to come.
  const std::vector<CollectiveEffect> effects = effectsOnDevice(injector.reach(allReduceMoment()));
  ASSERT_EQ(effects.size(), 1u);
  EXPECT_TRUE(injector.reach(allReduceMoment()).empty());
  effects[0].receipt.confirm();
  effects[0].receipt.confirm();
  EXPECT_EQ(job.counter(counters::kFired, 0), 1);
}

TEST_F(FaultsTest, SeededFaultsFireAtTheMomentsThatMatchEveryKey) {
  std::mt19937 random(3);
  const std::string ops[] = {"all_reduce", "barrier"};
  const std::string phases[] = {"forward", "backward"};
  const GroupLabel groups[] = {{"0", "default_pg"}, {"1", "tp"}};
  const auto maybe = [&]<class T>(T value) {
    return random() % 3 == 0 ? std::optional(value) : std::nullopt;
  };
  int everFired = 0;
  for (int trial = 0; trial < 1000; ++trial) {
    const size_t op = random() % 2, group = random() % 2;
    Fault fault = hangOn({static_cast<int>(random() % 2)});
    fault.op = maybe(ops[op]);
    fault.group = maybe(random() % 2 ? groups[group].name : groups[group].description);
    fault.step = maybe(1 + random() % 3);
    fault.seq = maybe(1 + random() % 3);
    fault.phase = maybe(phases[random() % 2]);
    fault.call = maybe(std::string("save"));
    fault.nth = maybe(1 + random() % 3);
    fault.times = 1 + random() % 3;
    Job job;
    Matcher matcher(job);
    matcher.arm(fault);

    uint64_t matches = 0;
    int64_t fired = 0;
    for (int event = 0; event < 40; ++event) {
      const size_t atOp = random() % 2, atGroup = random() % 2;
      const Moment moment{Trigger::Collective, {}, ops[atOp], &groups[atGroup], 1 + random() % 3};
      const Position position{Identity{1, 2},
                              0,
                              1,
                              1 + random() % 3,
                              phases[random() % 2],
                              {random() % 2 ? "save" : "load"}};
      const bool matching = fault.ranks[0] == 1 && (!fault.op || atOp == op) &&
                            (!fault.group || atGroup == group) &&
                            fault.step.value_or(position.step) == position.step &&
                            fault.phase.value_or(position.phase) == position.phase &&
                            (!fault.call || *position.calls.begin() == "save") &&
                            fault.seq.value_or(*moment.seq) == moment.seq;
      matches += matching;
      const bool fires = matching && matches == fault.nth.value_or(matches) && fired < fault.times;
      ASSERT_EQ(matcher.match(position, moment).size(), fires ? 1u : 0u) << "trial " << trial;
      fired += fires;
    }
    everFired += fired != 0;
  }
  EXPECT_GT(everFired, 300);
}

TEST_F(FaultsTest, TimesCountsPerRankAcrossProcesses) {
  Fault fault = hangOn({1, 3});
  fault.times = 3;
  EXPECT_EQ(firings(fault, 1, 2), "11");
  EXPECT_EQ(firings(fault, 1, 3), "100");
  EXPECT_EQ(firings(fault, 2, 2), "00");
  EXPECT_EQ(firings(fault, 3, 4), "1110");
}

TEST_F(FaultsTest, AJobWideFaultFiresForWhicheverRankIsFirst) {
  Fault fault = hangOn({});
  fault.kind.breaks = FaultKind::Breaks::Store;
  fault.times = 2;
  EXPECT_EQ(firings(fault, 2, 1), "1");
  EXPECT_EQ(firings(fault, 0, 3), "010");
  EXPECT_EQ(firings(fault, 2, 1), "0");
}

TEST_F(FaultsTest, HostAttemptAndARandomRankPickTheProcess) {
  Fault fault = hangOn({});
  fault.times = 100;
  fault.hosts = {1};
  fault.attempt = 2;
  EXPECT_EQ(firings(fault, 1, 1, 2) + firings(fault, 2, 1, 1) + firings(fault, 3, 1, 2), "001");
  fault.randomRank = true;
  fault.salt = 10;
  EXPECT_EQ(firings(fault, 3, 1, 2) + firings(fault, 2, 1, 2), "01");
}

TEST_F(FaultsTest, AChanceIsFairRepeatsWithItsSaltAndMovesOnAtARestart) {
  Fault fault = hangOn({});
  fault.times = INT64_MAX;
  fault.chance = 0.25;
  const std::string first = firings(fault, 0, 2000);
  EXPECT_NEAR(std::ranges::count(first, '1'), 500, 70);
  EXPECT_NE(firings(fault, 0, 2000), first);
  EXPECT_NE(firings(fault, 1, 2000), first);
  fault.planIndex = 1;
  EXPECT_EQ(firings(fault, 0, 2000), first);
}

TEST_F(FaultsTest, AFaultWaitsForTheOneThatItComesAfter) {
  Fault second = hangOn({1});
  second.planIndex = 1;
  second.afterPlanIndex = 0;
  EXPECT_EQ(firings(second, 1, 2), "00");
  EXPECT_EQ(firings(hangOn({0}), 0, 1), "1");
  EXPECT_EQ(firings(second, 1, 2), "10");
}

TEST_F(FaultsTest, CorruptionWaitsForDataThatItCanChange) {
  Job job;
  Matcher matcher(job);
  Fault fault = hangOn({});
  fault.corruption.emplace();
  matcher.arm(fault);
  Moment moment = allReduceMoment();
  for (const Contents input : {Contents::Nothing, Contents::Integers, Contents::Floats}) {
    moment.input = input;
    EXPECT_EQ(matcher.match({Identity{0, 1}}, moment).empty(), input != Contents::Floats);
  }
}

TEST_F(FaultsTest, ATicketsEffectsGoToOneLibraryCallAndOthersAreMatchedThere) {
  Job job;
  Injector injector(job);
  World world(1);
  Fault fault = hangOn({0});
  fault.group = "tp";
  injector.arm(fault);
  injector.takeRank({0, 1});
  const auto effectsOfACall = [&] {
    Batch call;
    injector.reachLibraryCall("send", world.comm(0), call);
    return call.effects.size();
  };
  {
    const TicketScope scope({"all_to_all", {"1", "tp"}, 1, {{}, {}}});
    EXPECT_EQ(effectsOfACall(), 2u);
    EXPECT_EQ(effectsOfACall(), 0u);
  }
  EXPECT_EQ(effectsOfACall(), 1u);
}

TEST_F(FaultsTest, AStallFiresAtTheStartOfItsStep) {
  Job job;
  Injector injector(job);
  int stalls = 0;
  injector.setEffect("stall", [&](const Fault&, const void*) { ++stalls; });
  Fault fault;
  fault.kind.name = "stall";
  fault.planIndex = 0;
  fault.step = 2;
  injector.arm(fault);
  injector.expect({0, 1});
  injector.startStep();
  EXPECT_EQ(stalls, 0);
  injector.startStep();
  EXPECT_EQ(stalls, 1);
}

TEST_F(FaultsTest, ATimedFaultFiresOnceWhileTheRankDoesNothing) {
  Job job;
  std::atomic<int> kills{0};
  Injector injector(job);
  injector.setEffect("kill", [&](const Fault&, const void*) { ++kills; });
  Fault fault;
  fault.kind.name = "kill";
  fault.trigger = Trigger::Timer;
  fault.times = 5;
  fault.notBefore = Clock::now() + kSettle;
  injector.arm(fault);
  ASSERT_TRUE(eventually([&] { return kills != 0; }));
  EXPECT_GE(Clock::now(), *fault.notBefore);
  std::this_thread::sleep_for(kSettle);
  EXPECT_EQ(kills, 1);
}

}  // namespace
}  // namespace pgsim::test
