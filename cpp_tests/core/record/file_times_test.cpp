#include "core/record/file_times.h"

#include <gtest/gtest.h>

#include <cstdlib>
#include <map>
#include <memory>
#include <random>

namespace pgsim {
namespace {

TEST(FileTimesTest, SeededStampsNeverChangeAndWhatWasSetReadsBack) {
  // It is huge, and calloc leaves its pages untouched.
  const std::unique_ptr<FileTimes, decltype(&std::free)> times(
      static_cast<FileTimes*>(std::calloc(1, sizeof(FileTimes))), std::free);
  std::mt19937_64 random(5);
  const auto upTo = [&](int64_t most) { return static_cast<int64_t>(random() % most); };
  constexpr int64_t kStart = 1'700'000'000'000'000'000;
  int64_t real = kStart;
  int64_t offset = 0;
  std::map<int64_t, int64_t> timeOfStamp{{kStart - 5, kStart - 5}};
  for (int leap = 0; leap < 2000; ++leap) {
    real += 1 + upTo(1'000'000);
    timeOfStamp[real] = real + offset;
    for (const int64_t reach : {int64_t{100'000}, int64_t{1'000'000'000'000}}) {
      const int64_t time = real + offset + upTo(2 * reach) - reach;
      timeOfStamp[times->toStamp(time, real)] = time;
    }
    times->addLeap(++real, offset += 1 + upTo(2'000'000'000));
  }
  for (const auto& [stamp, time] : timeOfStamp) {
    ASSERT_EQ(times->toJobTime(stamp), time);
  }
}

}  // namespace
}  // namespace pgsim
