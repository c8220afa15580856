// Writes one of everything in the record into the current folder, with values that tell the fields
// apart. tests/record/test_layout.py builds and runs it, and reads the files as pgsim does.
#include <fstream>
#include <iostream>

#include "core/record/counters.h"
#include "core/record/event_log.h"
#include "core/record/file_header.h"
#include "core/record/output_piece.h"
#include "core/record/trace.h"

namespace pgsim::test {
namespace {

template <class... Parts>
void writeFile(const char* name, const Parts&... parts) {
  std::ofstream file(name);
  (file.write(reinterpret_cast<const char*>(&parts), sizeof parts), ...);
}

int64_t sampleOf(events::Number) { return 1; }
std::string_view sampleOf(events::Text field) { return field.name; }

template <class... Fields>
void logSample(const char* name, Fields... fields) {
  char room[1024];
  EventLine(room, 7, 8, events::Kind{name, fields...}, sampleOf(fields)...).appendTo(kEventLogName);
}

void writeEvents() {
  using namespace events;
  writeFile(kEventLogName);
#define PGSIM_LOG_SAMPLE(constant, ...) logSample(__VA_ARGS__);
  PGSIM_EVENTS(PGSIM_LOG_SAMPLE)
}

void writeCalls() {
  const CallFacts facts{.group = 2, .site = 3, .peer = 1, .reduction = 4, .seq = 5, .count = 6};
  const auto record = [&](int64_t serial, uint16_t flags, uint16_t unfinishedParts = 0) {
    return CallRecord{serial, facts, 7, 8, 9, 10, 11, 12, 13, 14, flags, unfinishedParts};
  };
  using enum CallRecord::Flag;
  writeFile("calls-0-0", kCallsHeader, record(1, kLaunched), record(2, kFailed),
            record(3, kRefused), record(4, kNonFiniteInput), record(5, kHasFingerprint),
            record(6, kAborted), record(7, 0, 1), record(8, kConnecting), record(9, kIsWeights));
}

}  // namespace
}  // namespace pgsim::test

int main() {
  using namespace pgsim;
  test::writeEvents();
  test::writeCalls();
  test::writeFile("counters", kCountersHeader, CounterSlot{"steps/3", 4},
                  CounterSlot{"fired/0", 5});
  test::writeFile("output-7", kOutputHeader, OutputPiece{1, 1}, 'a', kOutputHeader,
                  OutputPiece{2, 1 | OutputPiece::kIsDirect}, 'b');
  std::cout << kMaxEventLogBytes << ' ' << kEventLogName << kWholeMarkSuffix;
#define PGSIM_PRINT_COUNTER(constant, name, keyCount) std::cout << ' ' << name;
  PGSIM_COUNTERS(PGSIM_PRINT_COUNTER)
}
