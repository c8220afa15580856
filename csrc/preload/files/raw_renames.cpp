#include "preload/files/raw_renames.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <link.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <ucontext.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstddef>
#include <cstdio>
#include <iterator>
#include <span>

namespace pgsim::preload {

#ifdef __x86_64__
namespace {

struct CodeRange {
  uintptr_t start;
  uintptr_t last;
};

__attribute__((tls_model("initial-exec"))) thread_local CodeRange caught{};

// `range` starts as the one address that is sought.
int widenToSegment(dl_phdr_info* object, size_t, void* found) {
  auto& range = *static_cast<CodeRange*>(found);
  for (const auto& part : std::span(object->dlpi_phdr, object->dlpi_phnum)) {
    const uintptr_t start = object->dlpi_addr + part.p_vaddr;
    if (part.p_type == PT_LOAD && range.start - start < part.p_memsz) {
      range = {start, start + part.p_memsz - 1};
      return 1;
    }
  }
  return 0;
}

void renameInstead(int number, siginfo_t* info, void* context) {
  constexpr int kFromSeccomp = 1;
  if (info->si_code != kFromSeccomp) {
    std::signal(number, SIG_DFL);
    std::raise(number);
    return;
  }
  greg_t* registers = static_cast<ucontext_t*>(context)->uc_mcontext.gregs;
  const auto path = [&](int index) { return reinterpret_cast<const char*>(registers[index]); };
  const int savedErrno = errno;
  const int result =
      info->si_syscall == SYS_rename
          ? rename(path(REG_RDI), path(REG_RSI))
          : renameat2(registers[REG_RDI], path(REG_RSI), registers[REG_RDX], path(REG_R10),
                      info->si_syscall == SYS_renameat2 ? registers[REG_R8] : 0);
  registers[REG_RAX] = result == 0 ? 0 : -errno;
  errno = savedErrno;
}

// A trap that the thread cannot take would end the process.
bool takeSignal() {
  struct sigaction earlier{}, own{};
  sigset_t blocked;
  sigaction(SIGSYS, nullptr, &earlier);
  pthread_sigmask(SIG_BLOCK, nullptr, &blocked);
  own.sa_sigaction = renameInstead;
  own.sa_flags = SA_SIGINFO;
  return sigismember(&blocked, SIGSYS) == 0 &&
         (earlier.sa_handler == SIG_DFL || earlier.sa_sigaction == renameInstead) &&
         sigaction(SIGSYS, &own, nullptr) == 0;
}

// A filter sees 32 bits at a time, so the range must not cross a multiple of 4 GiB.
void trapRenamesWithin(uintptr_t start, uintptr_t last) {
  constexpr uint32_t kAddress = offsetof(seccomp_data, instruction_pointer);
  sock_filter steps[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_rename, 2, 0),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_renameat, 1, 0),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_renameat2, 0, 6),
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, kAddress + 4),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, static_cast<uint32_t>(start >> 32), 0, 4),
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, kAddress),
      BPF_JUMP(BPF_JMP | BPF_JGE | BPF_K, static_cast<uint32_t>(start), 0, 2),
      BPF_JUMP(BPF_JMP | BPF_JGT | BPF_K, static_cast<uint32_t>(last), 1, 0),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_TRAP),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
  };
  const sock_fprog program{std::size(steps), steps};
  if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0) {
    prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program);
  }
}

}  // namespace

void catchRawRenames(const char* path, const void* caller) {
  const auto address = reinterpret_cast<uintptr_t>(caller);
  CodeRange range{address, address};
  const int savedErrno = errno;
  if ((address < caught.start || caught.last < address) && fnmatch("*/.tmp??????", path, 0) == 0 &&
      dl_iterate_phdr(widenToSegment, &range) != 0 && takeSignal()) {
    caught = range;
    const uintptr_t boundary = range.start | UINT32_MAX;
    trapRenamesWithin(range.start, std::min(range.last, boundary));
    if (range.last > boundary) {
      trapRenamesWithin(boundary + 1, range.last);
    }
  }
  errno = savedErrno;
}
#else
void catchRawRenames(const char*, const void*) {}
#endif

}  // namespace pgsim::preload
