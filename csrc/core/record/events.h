// The events that C++ writes, each with its fields in the order in which a writer gives them.
// pgsim/record/events.py says what they mean. The preloaded library shares this file, so it uses no
// C++ runtime.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace pgsim::events {

struct Number {
  using Value = int64_t;
  const char* name;
};

struct Text {
  using Value = std::string_view;
  const char* name;
};

template <class... Fields>
struct Kind {
  constexpr explicit Kind(const char* name, Fields... fields)
      : name(name), fieldNames{fields.name...} {}

  const char* name;
  std::array<const char*, sizeof...(Fields)> fieldNames;
};

// It is a macro so that the test against Python sees exactly the events that are declared.
#define PGSIM_EVENTS(EVENT)                                                                        \
  EVENT(kRank, "rank", Number{"rank"}, Number{"world_size"}, Text{"launched"})                     \
  EVENT(kSignal, "signal", Number{"target"}, Number{"signal"})                                     \
  EVENT(kExit, "exit", Number{"returncode"})                                                       \
  EVENT(kStack, "stack", Text{"text"})                                                             \
  EVENT(kDeviceFailed, "device_failed", Text{"error"}, Text{"detail"})                             \
  EVENT(kDeviceTimeout, "device_timeout", Text{"error"}, Text{"detail"})                           \
  EVENT(kCommFailed, "comm_failed", Text{"message"})                                               \
  EVENT(kLinkFailed, "link_failed", Text{"message"})                                               \
  EVENT(kPeerLost, "peer_lost", Text{"message"})                                                   \
  EVENT(kIdRefused, "id_refused", Number{"creator"})                                               \
  EVENT(kFired, "fired", Number{"fault"}, Number{"kills"}, Number{"whole_host"}, Number{"rank"},   \
        Number{"step"}, Text{"op"}, Number{"seq"}, Text{"function"}, Text{"path"})                 \
  EVENT(kOp, "op", Number{"rank"}, Text{"op"})                                                     \
  EVENT(kPhase, "phase", Number{"rank"}, Text{"phase"})                                            \
  EVENT(kCall, "call", Number{"rank"}, Text{"call"})                                               \
  EVENT(kGroup, "group", Number{"rank"}, Text{"name"}, Text{"description"})                        \
  EVENT(kCallOutsideRanks, "call_outside_ranks", Text{"call"})                                     \
  EVENT(kMoment, "moment", Number{"rank"}, Text{"key"}, Number{"step"}, Text{"phase"},             \
        Text{"call"}, Text{"op"})                                                                  \
  EVENT(kFileMoment, "file_moment", Number{"rank"}, Number{"step"}, Text{"io"}, Number{"changes"}, \
        Text{"path"}, Text{"new_path"})                                                            \
  EVENT(kFileOpened, "file_opened", Number{"owner"}, Text{"file"}, Text{"path"}, Number{"writes"}) \
  EVENT(kFileClosed, "file_closed", Number{"owner"}, Text{"file"})                                 \
  EVENT(kFileWritten, "file_written", Number{"host"}, Text{"file"}, Text{"path"}, Number{"size"},  \
        Number{"offset"}, Text{"kept"})                                                            \
  EVENT(kFileSynced, "file_synced", Number{"host"}, Text{"file"}, Text{"path"})                    \
  EVENT(kNameChanged, "name_changed", Number{"owner"}, Number{"host"}, Text{"file"},               \
        Number{"is_folder"}, Text{"path"}, Text{"new_path"}, Text{"gone"}, Text{"kept"})           \
  EVENT(kFileHeld, "file_held", Text{"io"}, Text{"path"}, Number{"nanoseconds"})                   \
  EVENT(kFileFailed, "file_failed", Text{"io"}, Text{"path"}, Number{"error"})                     \
  EVENT(kFilesCut, "files_cut", Number{"owner"})                                                   \
  EVENT(kSurveyCut, "survey_cut", Number{"rank"})                                                  \
  EVENT(kFirstLaunch, "first_launch", Text{"op"})                                                  \
  EVENT(kRace, "race", Number{"key"}, Text{"type"}, Text{"missing"}, Text{"first_op"},             \
        Number{"first_writes"}, Text{"first_stream"}, Text{"first_source"}, Text{"first_stack"},   \
        Text{"second_op"}, Number{"second_writes"}, Text{"second_stream"}, Text{"second_source"},  \
        Text{"second_stack"})                                                                      \
  EVENT(kRaceMet, "race_met", Number{"key"})                                                       \
  EVENT(kTimer, "timer", Number{"process"}, Text{"thread"}, Number{"milliseconds"})                \
  EVENT(kAwaited, "awaited", Number{"process"}, Text{"what"})                                      \
  EVENT(kNote, "note", Text{"text"})                                                               \
  EVENT(kError, "error", Text{"message"})                                                          \
  EVENT(kUnsimulated, "unsimulated", Text{"name"})                                                 \
  EVENT(kHostMemoryFailed, "host_memory_failed", Number{"bytes"})                                  \
  /* Python writes these two, and the conductor reads them. */                                     \
  EVENT(kLaunched, "launched", Number{"rank"}, Text{"store"})                                      \
  EVENT(kJoining, "joining", Number{"rank"}, Number{"world_size"})

#define PGSIM_DECLARE_EVENT(constant, ...) constexpr Kind constant{__VA_ARGS__};
PGSIM_EVENTS(PGSIM_DECLARE_EVENT)
#undef PGSIM_DECLARE_EVENT

}  // namespace pgsim::events
