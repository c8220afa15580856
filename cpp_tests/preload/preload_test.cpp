// The preloaded library is linked into this program, so its definitions hide libc's here too.
#include <gtest/gtest.h>
#include <poll.h>
#include <sys/mman.h>

#include <cstring>

#include "child_process.h"
#include "core/base/descriptor.h"
#include "core/record/clock_page.h"
#include "core/record/output_piece.h"
#include "job_folder.h"
#include "waiting.h"

extern "C" void pgsim_attach(const char* jobFolder, const char* clockPathOrNull);
extern "C" void pgsim_copy_output(const char* path);

namespace pgsim::test {
namespace {

constexpr Nanoseconds kHour = 3600 * kSecond;

class PreloadTest : public testing::Test {
 protected:
  PreloadTest() {
    const Descriptor file(open((folder / "clock").c_str(), O_RDWR | O_CREAT, 0600));
    std::filesystem::resize_file(folder / "clock", sizeof(ClockPage));
    page = static_cast<ClockPage*>(
        mmap(nullptr, sizeof(ClockPage), PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0));
  }
  ~PreloadTest() override { munmap(page, sizeof(ClockPage)); }

  void attach() { pgsim_attach(folder.path().c_str(), (folder / "clock").c_str()); }

  static Nanoseconds now() { return std::chrono::steady_clock::now().time_since_epoch().count(); }

  // Plays the conductor for a child that makes one timed wait of an hour.
  void leapOver(void (*wait)()) {
    const std::jthread conductor([this] {
      const WaitSlot& slot = page->slots[0];
      ASSERT_TRUE(eventually([&] { return slot.deadline != 0; }));
      EXPECT_NEAR(slot.deadline - slot.start, kHour, kSecond);
      page->offset = kHour;
      // A nudge that comes before the thread is in its wait is lost.
      eventually([&] {
        return slot.deadline == 0 || tgkill(slot.process, slot.thread, nudgeSignal()) != 0;
      });
    });
    runInChild([&] {
      attach();
      const Nanoseconds start = now();
      wait();
      EXPECT_GE(now() - start, kHour);
    });
  }

  JobFolder folder;
  ClockPage* page;
};

TEST_F(PreloadTest, AForkedChildTakesTheClockOfTheJobThatItAttachesTo) {
  page->offset = kHour;
  const Nanoseconds before = now();
  runInChild([&] {
    EXPECT_LT(now() - before, kHour);
    attach();
    EXPECT_GE(now() - before, kHour);
    pgsim_attach(folder.path().c_str(), nullptr);
    EXPECT_LT(now() - before, kHour);
  });
  EXPECT_LT(now() - before, kHour);
}

TEST_F(PreloadTest, ASleepEndsAtALeap) {
  leapOver([] { EXPECT_EQ(sleep(3600), 0u); });
}

TEST_F(PreloadTest, APollEndsAtALeap) {
  leapOver([] { EXPECT_EQ(poll(nullptr, 0, 3600 * 1000), 0); });
}

TEST_F(PreloadTest, OnlyAnAttachedProcessLogsItsSignalsAndItsChildrensEnds) {
  runInChild([&] {
    pgsim_attach(folder.path().c_str(), nullptr);
    const pid_t victim = fork();
    while (victim == 0) {
      pause();
    }
    ASSERT_GT(victim, 0);
    kill(victim, SIGKILL);
    waitpid(victim, nullptr, 0);
    EXPECT_EQ(
        folder.events(),
        eventLine("signal", getpid(), R"("target":)" + std::to_string(victim) + R"(,"signal":9)") +
            eventLine("exit", victim, R"("returncode":-9)"));
  });
  EXPECT_EQ(std::ranges::count(folder.events(), '\n'), 2);
}

TEST_F(PreloadTest, OutputIsCopiedPieceByPiece) {
  const std::string longLine(1000, '-');
  runInChild([&] {
    dup2(open("/dev/null", O_WRONLY), STDOUT_FILENO);
    pgsim_copy_output((folder / "output").c_str());
    EXPECT_EQ(write(STDOUT_FILENO, "direct", 6), 6);
    for (const char character : longLine + "\n") {
      fputc(character, stdout);
    }
  });
  const std::string copy = folder.read("output");
  EXPECT_TRUE(copy.starts_with("pgsimOUT"));
  std::string text;
  for (size_t next = sizeof(FileHeader); next < copy.size();) {
    OutputPiece piece;
    std::memcpy(&piece, &copy[next], sizeof piece);
    EXPECT_EQ((piece.lengthAndFlags & OutputPiece::kIsDirect) != 0, text.empty());
    const size_t length = piece.lengthAndFlags & ~OutputPiece::kIsDirect;
    text += copy.substr(next + sizeof piece, length);
    next += sizeof piece + length;
  }
  EXPECT_EQ(text, "direct" + longLine + "\n");
}

}  // namespace
}  // namespace pgsim::test
