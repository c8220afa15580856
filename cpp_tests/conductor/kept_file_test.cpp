#include "conductor/kept_file.h"

#include <gtest/gtest.h>
#include <pthread.h>

#include <filesystem>
#include <thread>

namespace pgsim::conductor {
namespace {

std::string nameFileOf(int thread) { return "/proc/self/task/" + std::to_string(thread) + "/comm"; }

auto countDescriptors() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
}

class KeptFileTest : public testing::TestWithParam<rlim_t> {
 protected:
  void SetUp() override {
    getrlimit(RLIMIT_NOFILE, &original);
    const rlimit limit{std::min(GetParam(), original.rlim_max), original.rlim_max};
    setrlimit(RLIMIT_NOFILE, &limit);
    hasRoom = limit.rlim_cur / 2 > FD_SETSIZE;
  }
  void TearDown() override { setrlimit(RLIMIT_NOFILE, &original); }

  rlimit original{};
  bool hasRoom = false;
};

TEST_P(KeptFileTest, ReadsAfreshAndTakesOnlySpareDescriptors) {
  const auto before = countDescriptors();
  {
    KeptFile file(nameFileOf(gettid()));
    for (const std::string name : {"first", "the second", "third", "last"}) {
      pthread_setname_np(pthread_self(), name.c_str());
      EXPECT_EQ(file.read(), name + "\n");
    }
    EXPECT_EQ(countDescriptors(), before + hasRoom);
  }
  EXPECT_EQ(countDescriptors(), before);
}

TEST_P(KeptFileTest, IsEmptyOnceItsThreadHasGone) {
  std::optional<KeptFile> file;
  std::string path;
  std::thread([&] {
    file.emplace(path = nameFileOf(gettid()));
    for (int turn = 0; turn < 3; ++turn) {
      EXPECT_NE(file->read(), "");
    }
  }).join();
  // A join returns just before the kernel has let go of the thread.
  while (access(path.c_str(), F_OK) == 0) {
    std::this_thread::yield();
  }
  EXPECT_EQ(file->read(), "");
}

INSTANTIATE_TEST_SUITE_P(Limits, KeptFileTest, testing::Values(1024, 2048, 4096));

}  // namespace
}  // namespace pgsim::conductor
