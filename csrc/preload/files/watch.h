// Which calls on files this process follows. pgsim/rank/recording/storage.py decides it for a rank,
// and the processes under the rank inherit it.
#pragma once

#include <sys/stat.h>

#include <string_view>

#include "core/record/question.h"

#pragma GCC visibility push(hidden)
namespace pgsim::preload {

struct Watch {
  // Each level also does what those before it do.
  enum Level : int { kOff, kNames, kContents, kOldNames };

  int level = kOff;
  int rank = 0;  // Its process.
  int host = 0;
  unsigned askedOps = 0;
  unsigned long long token = 0;
  long long jobStart = 0;  // As a file's time.
  int makesHoles = 0;
  FileHook hook = nullptr;

  bool asks(FileOp op) const { return (askedOps >> static_cast<int>(op) & 1) != 0; }
};

const Watch& watch();
// Whether the log has room for one more event that only the diagnosis needs.
bool takeRoomInLog();
bool hasRoomInLog();
// The same for a look at a file that is only read. A resume comes early, and a data set never ends.
bool takeLookAtReading();

// By its name alone, which must end with a null byte.
bool isImport(std::string_view path, bool isChanged);

// While one lives, the thread's calls are pgsim's own and nobody follows them.
class OwnCalls {
 public:
  OwnCalls();
  ~OwnCalls();
  OwnCalls(const OwnCalls&) = delete;

  static bool areUnderWay();

 private:
  const bool wereUnderWay_;
};

// What a call is about, as it is before the call. Finding it keeps errno.
class Subject {
 public:
  enum class Link { Followed, Itself };

  Subject(int file, bool isChanged);
  Subject(int folder, const char* name, Link link, bool isChanged);

  // Looks again, once the call has opened it.
  void lookAt(int file);

  bool exists() const { return status_.st_mode != 0; }
  bool isRegular() const { return S_ISREG(status_.st_mode); }
  bool isFolder() const { return S_ISDIR(status_.st_mode); }
  // False for pgsim's own files, Python's imports and the system's.
  bool isTheJobs() const { return isTheJobs_; }
  bool isInStorage() const { return isInStorage_; }
  bool isFromThisJob() const;
  const struct stat& status() const { return status_; }
  const char* path() const { return path_; }
  // It stays the same through a rename. Empty if there is no such file.
  const char* id() const { return id_; }

 private:
  void readPathOf(int file);
  void classify(bool isChanged);

  struct stat status_{};
  bool isTheJobs_ = false;
  bool isInStorage_ = false;
  char id_[48];
  char path_[PATH_MAX];
};

}  // namespace pgsim::preload
#pragma GCC visibility pop
