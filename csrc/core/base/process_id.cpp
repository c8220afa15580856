#include "core/base/process_id.h"

#include <unistd.h>

#include <fstream>
#include <sstream>

namespace pgsim {
namespace {

// Zero if the process has ended, even if nobody has reaped it.
uint64_t startTimeOf(int pid) {
  std::string line;
  std::getline(std::ifstream("/proc/" + std::to_string(pid) + "/stat"), line, '\0');
  std::istringstream fields(line.substr(line.rfind(')') + 1));
  constexpr int kFieldsBetweenStateAndStart = 18;
  std::string state, skipped;
  fields >> state;
  for (int i = 0; i < kFieldsBetweenStateAndStart; ++i) {
    fields >> skipped;
  }
  uint64_t startTime = 0;
  return fields >> startTime && state != "Z" && state != "X" ? startTime + 1 : 0;
}

}  // namespace

ProcessId ProcessId::self() { return {getpid(), startTimeOf(getpid())}; }

bool ProcessId::isAlive() const { return startTimeOf(pid) == startTime; }

}  // namespace pgsim
