// The one writer of the event log in C++. The preloaded library calls it in signal handlers, so it
// allocates nothing and uses no C++ runtime.
#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <climits>
#include <cstdio>
#include <span>

#include "core/record/events.h"

// Each library keeps its own copy, as a call through the loader's table could reach another's.
#pragma GCC visibility push(hidden)
namespace pgsim {

constexpr char kEventLogName[] = "events.jsonl";
// The supervisor makes a file with the log's name and this ending, and fails a run that ends
// without it. Unlike a write, its removal works on a full disk.
constexpr char kWholeMarkSuffix[] = ".whole";
constexpr off_t kMaxEventLogBytes = 64 << 20;

inline void markRecordAsIncomplete(const char* logPath) {
  char mark[PATH_MAX + sizeof kWholeMarkSuffix];
  std::snprintf(mark, sizeof mark, "%s%s", logPath, kWholeMarkSuffix);
  unlink(mark);
}

// One line of JSON, made in the caller's memory.
class EventLine {
 public:
  // Enough for any event whose texts have this many bytes in all.
  static constexpr size_t roomFor(size_t textBytes) { return 512 + 6 * textBytes; }
  static constexpr size_t textBytesOf(int64_t) { return 0; }
  static constexpr size_t textBytesOf(std::string_view text) { return text.size(); }

  template <class... Fields>
  EventLine(std::span<char> room, pid_t pid, int64_t time, const events::Kind<Fields...>& kind,
            typename Fields::Value... values)
      : room_(room) {
    add("event", kind.name);
    add("pid", pid);
    add("time", time);
    size_t index = 0;
    (add(kind.fieldNames[index++], values), ...);
    put("}\n");
  }

  // One appending write, so that lines from different processes never mix.
  void appendTo(const char* logPath) const {
    if (const int file = open(logPath, O_WRONLY | O_APPEND | O_CLOEXEC); file >= 0) {
      if (length_ > room_.size() || lseek(file, 0, SEEK_END) >= kMaxEventLogBytes ||
          write(file, room_.data(), length_) != static_cast<ssize_t>(length_)) {
        markRecordAsIncomplete(logPath);
      }
      close(file);
    }
  }

 private:
  void put(char character) {
    if (length_ < room_.size()) {
      room_[length_] = character;
    }
    ++length_;
  }

  void put(std::string_view text) {
    for (const char character : text) {
      put(character);
    }
  }

  void putKey(const char* key) {
    put(length_ == 0 ? "{\"" : ",\"");
    put(key);
    put("\":");
  }

  void add(const char* key, int64_t number) {
    char digits[24];
    std::snprintf(digits, sizeof digits, "%lld", static_cast<long long>(number));
    putKey(key);
    put(digits);
  }

  void add(const char* key, std::string_view text) {
    putKey(key);
    put('"');
    for (const char character : text) {
      if (character == '"' || character == '\\' || character == '\n') {
        put('\\');
        put(character == '\n' ? 'n' : character);
      } else if (static_cast<unsigned char>(character) < ' ') {
        char escape[8];
        std::snprintf(escape, sizeof escape, "\\u%04x", static_cast<unsigned char>(character));
        put(escape);
      } else {
        put(character);
      }
    }
    put('"');
  }

  const std::span<char> room_;
  size_t length_ = 0;  // It counts on past the room, so that a line that is too long shows.
};

}  // namespace pgsim
#pragma GCC visibility pop
