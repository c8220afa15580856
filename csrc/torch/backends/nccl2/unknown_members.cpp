#include "torch/backends/nccl2/members.h"

namespace pgsim::nccl2 {

c10d::Backend& primaryOf(c10d::Backend& backend) { return backend; }
std::mutex* watchdogLock(c10d::Backend&) { return nullptr; }
bool watchdogRuns(c10d::Backend&) { return false; }
void recordWaitsForWatchdogs() {}

}  // namespace pgsim::nccl2
