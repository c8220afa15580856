#include "preload/files/journal.h"

#include <alloca.h>
#include <sys/sendfile.h>

#include <algorithm>
#include <cstring>

#include "preload/process/job_log.h"

namespace pgsim::preload {
namespace {

// Paths are too long for `logEvent`.
template <class... Fields>
void logWithPaths(const events::Kind<Fields...>& kind, typename Fields::Value... values) {
  const OwnCalls own;
  const int savedErrno = errno;
  const size_t size = EventLine::roomFor((EventLine::textBytesOf(values) + ...));
  EventLine({static_cast<char*>(alloca(size)), size}, getpid(), simulatedNow(), kind, values...)
      .appendTo(eventLogPath());
  errno = savedErrno;
}

bool followsContents() { return watch().level >= Watch::kContents; }

struct KeepsakePath {
  KeepsakePath() {
    static std::atomic<unsigned> count{0};
    // The time tells apart two programs that had one process id.
    std::snprintf(keepsake.name, sizeof keepsake.name, "kept-%d-%lld%u", getpid(),
                  static_cast<long long>(simulatedNow()), ++count);
    const char* log = eventLogPath();
    const int folderLength = std::max<int>(std::strlen(log) - std::strlen(kEventLogName), 0);
    std::snprintf(path, sizeof path, "%.*s%s", folderLength, log, keepsake.name);
  }

  Keepsake keepsake;
  char path[PATH_MAX + sizeof keepsake];
};

// Without the copy a power loss would be kinder than a real one, so its lack fails the run.
Keepsake keepBytes(const Subject& file, off_t offset, off_t end) {
  const OwnCalls own;
  const KeepsakePath kept;
  const int source = open(file.path(), O_RDONLY | O_CLOEXEC);
  if (source < 0) {
    return {};  // It has no name any more.
  }
  const int copy =
      open(kept.path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, file.status().st_mode & 0777);
  while (offset < end && sendfile(copy, source, &offset, end - offset) > 0) {
  }
  close(copy);
  close(source);
  if (copy < 0 || offset < end) {
    markRecordAsIncomplete(eventLogPath());
    return {};
  }
  return kept.keepsake;
}

}  // namespace

void noteOpened(const Subject& file, bool writes) {
  // A data set may have millions of files, and none of them can be torn.
  if ((writes || file.isFromThisJob()) && takeRoomInLog()) {
    logWithPaths(events::kFileOpened, watch().rank, file.id(), file.path(), writes);
  }
}

void noteClosed(const Subject& file) {
  if (takeRoomInLog()) {
    logWithPaths(events::kFileClosed, watch().rank, file.id());
  }
}

void noteWrite(const Subject& file, off_t offset, size_t length) {
  if (!followsContents()) {
    return;
  }
  const int savedErrno = errno;
  const off_t size = file.status().st_size;
  const off_t end = offset + std::min<size_t>(length, std::max<off_t>(size - offset, 0));
  const Keepsake old =
      offset < end && file.isInStorage() ? keepBytes(file, offset, end) : Keepsake{};
  logWithPaths(events::kFileWritten, watch().host, file.id(), file.path(), size, offset, old.name);
  errno = savedErrno;
}

void noteSynced(const char* id, const char* path) {
  if (followsContents()) {
    logWithPaths(events::kFileSynced, watch().host, id, path);
  }
}

Keepsake keep(const Subject& victim) {
  if (watch().level < Watch::kOldNames || !victim.isInStorage() || !victim.exists() ||
      victim.isFolder()) {
    return {};
  }
  const KeepsakePath kept;
  if (link(victim.path(), kept.path) == 0) {
    return kept.keepsake;
  }
  return victim.isRegular() ? keepBytes(victim, 0, victim.status().st_size) : Keepsake{};
}

void noteNameChanged(const Subject* from, const Subject* to, const Keepsake& kept) {
  const bool isNeeded =
      from == nullptr ? watch().level >= Watch::kOldNames : followsContents() || takeRoomInLog();
  if (!isNeeded) {
    return;
  }
  const Subject& subject = from == nullptr ? *to : *from;
  const Subject* victim = from == nullptr ? nullptr : to == nullptr ? from : to;
  const bool isGone = victim != nullptr && (victim->isFolder() || victim->status().st_nlink == 1);
  logWithPaths(events::kNameChanged, watch().rank, watch().host, subject.id(), subject.isFolder(),
               from == nullptr ? "" : from->path(), to == nullptr ? "" : to->path(),
               isGone ? victim->id() : "", kept.name);
}

}  // namespace pgsim::preload
