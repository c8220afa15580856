#include "preload/files/watch.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <string_view>
#include <utility>

#include "preload/process/job_log.h"

namespace pgsim::preload {
namespace {

constexpr std::string_view kImportedEndings[] = {".py", ".so", ".pth"};

Watch currentWatch;
// A line for each folder: + for storage or - for one that is not the job's, then its path.
const char* folderLines = "";
constexpr int64_t kLooksAtReadings = 2000;

// Forks share it, as a DataLoader starts new workers for each epoch.
struct Allowance {
  std::atomic<int64_t> events;
  std::atomic<int64_t> looks;
};
Allowance* allowance = nullptr;
__attribute__((tls_model("initial-exec"))) thread_local bool callsAreOwn = false;

void startWatch(const char* settings, FileHook hook) {
  Watch given{.hook = hook};
  long long room = 0;
  int length = 0;
  void* page =
      mmap(nullptr, sizeof(Allowance), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (page != MAP_FAILED && std::sscanf(settings, "%d %d %d %u %llu %lld %lld %d\n%n", &given.level,
                                        &given.rank, &given.host, &given.askedOps, &given.token,
                                        &given.jobStart, &room, &given.makesHoles, &length) == 8) {
    allowance = static_cast<Allowance*>(page);
    allowance->events = room;
    allowance->looks = kLooksAtReadings;
    folderLines = strdup(settings + length);
    currentWatch = given;
  }
}

__attribute__((constructor)) void inheritWatch() {
  if (const char* settings = std::getenv("PGSIM_FILES")) {
    startWatch(settings, nullptr);
  }
}

// The sign of the longest line that the path starts with, or zero.
char signOfFolder(std::string_view path) {
  char sign = 0;
  size_t longest = 0;
  for (const char *line = folderLines, *end; *line != '\0'; line = end + (*end != '\0')) {
    end = strchrnul(line, '\n');
    const size_t length = end - line - 1;
    if (end > line && length > longest && std::strncmp(path.data(), line + 1, length) == 0) {
      sign = *line;
      longest = length;
    }
  }
  return sign;
}

}  // namespace

bool isImport(std::string_view path, bool isChanged) {
  return std::strstr(path.data(), "/__pycache__") != nullptr ||
         (!isChanged && std::ranges::any_of(kImportedEndings, [&](std::string_view ending) {
           return path.ends_with(ending);
         }));
}

namespace {

// These go round the library's own functions, which would take them for the job's.
int openPath(int folder, const char* name, int flags) {
  return PGSIM_NEXT(syscall)(SYS_openat, folder, name, O_PATH | O_CLOEXEC | flags);
}
void closePath(int file) { PGSIM_NEXT(syscall)(SYS_close, file); }

class KeptErrno {
 public:
  ~KeptErrno() { errno = saved_; }

 private:
  const int saved_ = errno;
};

}  // namespace

const Watch& watch() { return currentWatch; }

bool hasRoomInLog() { return allowance != nullptr && allowance->events >= 0; }

bool takeLookAtReading() {
  return allowance != nullptr && allowance->looks > 0 && allowance->looks-- > 0;
}

bool takeRoomInLog() {
  const int64_t left = hasRoomInLog() ? allowance->events-- : -1;
  if (left == 0) {
    logEvent(getpid(), events::kFilesCut, currentWatch.rank);
  }
  return left > 0;
}

OwnCalls::OwnCalls() : wereUnderWay_(std::exchange(callsAreOwn, true)) {}
OwnCalls::~OwnCalls() { callsAreOwn = wereUnderWay_; }
bool OwnCalls::areUnderWay() { return callsAreOwn; }

Subject::Subject(int file, bool isChanged) {
  const KeptErrno kept;
  path_[0] = '\0';
  lookAt(file);
  if (isRegular() || isFolder()) {
    readPathOf(file);
    classify(isChanged);
  }
}

Subject::Subject(int folder, const char* name, Link link, bool isChanged) {
  const KeptErrno kept;
  path_[0] = id_[0] = '\0';
  if (name == nullptr || isImport(name, isChanged)) {
    return;
  }
  if (const int file = openPath(folder, name, link == Link::Itself ? O_NOFOLLOW : 0); file >= 0) {
    lookAt(file);
    readPathOf(file);
    closePath(file);
  } else if (errno == ENOENT && isChanged) {
    size_t end = std::strlen(name);
    for (; end > 0 && name[end - 1] == '/'; --end) {
    }
    const auto* slash = static_cast<const char*>(memrchr(name, '/', end));
    const char* last = slash == nullptr ? name : slash + 1;
    std::snprintf(path_, sizeof path_, "%.*s.", static_cast<int>(last - name), name);
    const int parent = openPath(folder, path_, 0);
    readPathOf(parent);
    closePath(parent);
    if (const size_t length = std::strlen(path_); length != 0) {
      std::snprintf(path_ + length, sizeof path_ - length, "%s%.*s", length == 1 ? "" : "/",
                    static_cast<int>(name + end - last), last);
    }
  }
  classify(isChanged);
}

void Subject::lookAt(int file) {
  const KeptErrno kept;
  id_[0] = '\0';
  if (PGSIM_NEXT(syscall)(SYS_fstat, file, &status_) == 0) {
    std::snprintf(id_, sizeof id_, "%llu:%llu", static_cast<unsigned long long>(status_.st_dev),
                  static_cast<unsigned long long>(status_.st_ino));
  }
}

bool Subject::isFromThisJob() const { return nanosecondsOf(status_.st_ctim) >= watch().jobStart; }

void Subject::readPathOf(int file) {
  char link[32];
  std::snprintf(link, sizeof link, "/proc/self/fd/%d", file);
  path_[std::max<ssize_t>(readlink(link, path_, sizeof path_ - 2), 0)] = '\0';
}

void Subject::classify(bool isChanged) {
  // The lines end with a slash, and a folder is part of itself.
  const size_t length = std::strlen(path_);
  const bool hasSlash = isFolder() && length + 2 <= sizeof path_;
  if (hasSlash) {
    std::memcpy(path_ + length, "/", 2);
  }
  const char sign = signOfFolder(path_);
  path_[length] = '\0';
  isTheJobs_ = path_[0] == '/' && sign != '-' && !isImport(path_, isChanged);
  isInStorage_ = isTheJobs_ && sign == '+';
}

}  // namespace pgsim::preload

// `hook` answers for this process. Those under it ask through the rank's socket.
extern "C" void pgsim_watch_files(const char* settings, pgsim::FileHook hook) {
  pgsim::preload::startWatch(settings, hook);
}
