#pragma once

#include "core/record/file_header.h"
#include "core/record/job.h"
#include "temporary_folder.h"

namespace pgsim::test {

// The files that the supervisor makes for a job.
class JobFolder : public TemporaryFolder {
 public:
  JobFolder() {
    std::ofstream(*this / kEventLogName);
    std::ofstream{wholeMark()};
    std::ofstream(*this / "counters")
            .write(reinterpret_cast<const char*>(&kCountersHeader), sizeof kCountersHeader)
        << std::string(1 << 16, '\0');
  }

  bool isWhole() const { return std::filesystem::exists(wholeMark()); }

  // The log, with its times left out.
  std::string events() const {
    std::string log = read(kEventLogName);
    for (size_t time; (time = log.find(R"("time":)")) != log.npos;) {
      log.erase(time, log.find(',', time) + 1 - time);
    }
    return log;
  }

 private:
  std::string wholeMark() const { return *this / kEventLogName + kWholeMarkSuffix; }
};

// A line as JobFolder::events gives it.
inline std::string eventLine(const std::string& kind, pid_t pid, const std::string& fields) {
  return R"({"event":")" + kind + R"(","pid":)" + std::to_string(pid) + "," + fields + "}\n";
}

}  // namespace pgsim::test
