#include <cuda_runtime_api.h>
#include <gtest/gtest.h>
#include <sys/wait.h>

#include "core/base/latch.h"
#include "waiting.h"

namespace pgsim::test {
namespace {

void waitForLatch(void* latch) { static_cast<Latch*>(latch)->wait(); }

TEST(RuntimeTest, APageableSourceIsStagedAndAPinnedOneIsNot) {
  int *onDevice, *pinned, pageable = 1;
  cudaMalloc(reinterpret_cast<void**>(&onDevice), 2 * sizeof(int));
  cudaMallocHost(reinterpret_cast<void**>(&pinned), sizeof(int));
  *pinned = 1;
  Latch gate;
  cudaLaunchHostFunc(nullptr, waitForLatch, &gate);
  cudaMemcpyAsync(onDevice, &pageable, sizeof(int), cudaMemcpyDefault);
  cudaMemcpyAsync(onDevice + 1, pinned, sizeof(int), cudaMemcpyDefault);
  pageable = *pinned = 2;
  gate.open();

  std::array<int, 2> copied{};
  ASSERT_EQ(cudaMemcpyAsync(copied.data(), onDevice, sizeof copied, cudaMemcpyDefault),
            cudaSuccess);
  EXPECT_EQ(copied, (std::array{1, 2}));
}

TEST(RuntimeTest, EachThreadsOwnStreamWaitsForTheLegacyOneAndForNoOtherThreads) {
  Latch gate;
  cudaLaunchHostFunc(cudaStreamPerThread, waitForLatch, &gate);
  std::thread([] { EXPECT_EQ(cudaStreamSynchronize(cudaStreamPerThread), cudaSuccess); }).join();
  cudaLaunchHostFunc(cudaStreamLegacy, [](void*) {}, nullptr);
  EXPECT_EQ(cudaStreamQuery(cudaStreamLegacy), cudaErrorNotReady);
  gate.open();
  EXPECT_EQ(cudaDeviceSynchronize(), cudaSuccess);
}

TEST(RuntimeTest, AnEventOrdersAndTimesStreams) {
  cudaStream_t first, second;
  cudaEvent_t start, end;
  cudaStreamCreateWithFlags(&first, cudaStreamNonBlocking);
  cudaStreamCreateWithFlags(&second, cudaStreamNonBlocking);
  cudaEventCreate(&start);
  cudaEventCreate(&end);
  Latch gate;
  cudaEventRecord(start, first);
  cudaLaunchHostFunc(first, waitForLatch, &gate);
  cudaEventRecord(end, first);
  cudaStreamWaitEvent(second, end);
  std::this_thread::sleep_for(kSettle);
  EXPECT_EQ(cudaEventQuery(end), cudaErrorNotReady);
  EXPECT_EQ(cudaStreamQuery(second), cudaErrorNotReady);

  gate.open();
  EXPECT_EQ(cudaStreamSynchronize(second), cudaSuccess);
  float milliseconds = 0;
  EXPECT_EQ(cudaEventElapsedTime(&milliseconds, start, end), cudaSuccess);
  EXPECT_GE(milliseconds, kSettle.count());
  EXPECT_EQ(cudaEventDestroy(start), cudaSuccess);
  EXPECT_EQ(cudaEventDestroy(end), cudaSuccess);
  EXPECT_EQ(cudaStreamDestroy(first), cudaSuccess);
  EXPECT_EQ(cudaStreamDestroy(second), cudaSuccess);
}

TEST(RuntimeTest, ACallThatIsNotSimulatedFailsByName) {
  const cudaError_t error = cudaGraphClone(nullptr, nullptr);
  EXPECT_EQ(error, cudaErrorNotSupported);
  EXPECT_NE(std::string(cudaGetErrorString(error)).find("cudaGraphClone"), std::string::npos);
}

TEST(RuntimeTest, ALaunchThatNobodyCheckedFailsTheNextWait) {
  cudaLaunchKernel(nullptr, {}, {}, nullptr, 0, nullptr);
  EXPECT_EQ(cudaDeviceSynchronize(), cudaErrorNotSupported);
}

TEST(RuntimeTest, AContextDoesNotSurviveFork) {
  ASSERT_EQ(cudaSetDevice(0), cudaSuccess);
  const pid_t child = fork();
  if (child == 0) {
    _exit(cudaDeviceSynchronize());
  }
  int status = 0;
  waitpid(child, &status, 0);
  EXPECT_EQ(WEXITSTATUS(status), cudaErrorInitializationError);
}

}  // namespace
}  // namespace pgsim::test
