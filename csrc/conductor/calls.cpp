#include "conductor/calls.h"

#include <poll.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include <algorithm>
#include <cstdlib>

// AArch64 has only the newer forms.
#ifndef SYS_poll
#define SYS_poll -2
#define SYS_select -3
#define SYS_epoll_wait -4
#define SYS_pause -5
#define SYS_open -6
#endif
#ifndef SYS_epoll_pwait2
#define SYS_epoll_pwait2 441
#endif
#ifndef SYS_futex_waitv
#define SYS_futex_waitv 449
#endif

namespace pgsim::conductor {
namespace {

constexpr size_t kMaxDescriptors = 1 << 16;
constexpr size_t kMaxPathShown = 200;

template <class T>
std::vector<T> readMemory(int process, uint64_t address, size_t count) {
  std::vector<T> values(address == 0 ? 0 : std::min(count, kMaxDescriptors));
  const iovec local{values.data(), values.size() * sizeof(T)};
  const iovec remote{reinterpret_cast<void*>(address), local.iov_len};
  process_vm_readv(process, &local, 1, &remote, 1, 0);
  return values;
}

}  // namespace

CallKind kindOfCall(const SleepingThread& sleeper) {
  switch (sleeper.call) {
    case SYS_futex:
    case SYS_futex_waitv:
    case SYS_nanosleep:
    case SYS_clock_nanosleep:
    case SYS_restart_syscall:
    case SYS_wait4:
    case SYS_waitid:
    case SYS_rt_sigsuspend:
      return CallKind::Inside;
    case SYS_pause:
    case SYS_rt_sigtimedwait:
      return CallKind::Signal;
    case SYS_flock:
    case SYS_fcntl:
      return CallKind::Lock;
    case SYS_open:
    case SYS_openat:
      return CallKind::Open;
    case SYS_read:
    case SYS_readv:
    case SYS_recvfrom:
    case SYS_recvmsg:
    case SYS_recvmmsg:
    case SYS_accept:
    case SYS_accept4:
      return CallKind::Receive;
    case SYS_write:
    case SYS_writev:
    case SYS_sendto:
    case SYS_sendmsg:
    case SYS_sendmmsg:
    case SYS_sendfile:
    case SYS_connect:
      return CallKind::Send;
    case SYS_poll:
    case SYS_ppoll:
    case SYS_select:
    case SYS_pselect6:
    case SYS_epoll_wait:
    case SYS_epoll_pwait:
    case SYS_epoll_pwait2:
    case SYS_splice:
      return CallKind::Descriptors;
    default:
      return CallKind::Unknown;
  }
}

bool hasTimeLimit(const SleepingThread& sleeper) {
  const auto& arguments = sleeper.arguments;
  switch (sleeper.call) {
    case SYS_nanosleep:
    case SYS_clock_nanosleep:
    case SYS_restart_syscall:
      return true;
    case SYS_futex:
    case SYS_futex_waitv:
    case SYS_epoll_pwait2:
      return arguments[3] != 0;
    case SYS_ppoll:
    case SYS_rt_sigtimedwait:
      return arguments[2] != 0;
    case SYS_select:
    case SYS_pselect6:
      return arguments[4] != 0;
    case SYS_poll:
      return static_cast<int>(arguments[2]) >= 0;
    case SYS_epoll_wait:
    case SYS_epoll_pwait:
      return static_cast<int>(arguments[3]) >= 0;
    default:
      return false;
  }
}

std::vector<int> descriptorsAwaitedBy(const SleepingThread& sleeper) {
  const auto& arguments = sleeper.arguments;
  std::vector<int> descriptors;
  const CallKind kind = kindOfCall(sleeper);
  if (kind == CallKind::Receive || kind == CallKind::Send) {
    return {static_cast<int>(arguments[0])};
  }
  switch (sleeper.call) {
    case SYS_splice:
      return {static_cast<int>(arguments[0]), static_cast<int>(arguments[2])};
    case SYS_poll:
    case SYS_ppoll:
      for (const pollfd& entry : readMemory<pollfd>(sleeper.process, arguments[0], arguments[1])) {
        descriptors.push_back(entry.fd);
      }
      return descriptors;
    case SYS_select:
    case SYS_pselect6:
      for (const uint64_t set : {arguments[1], arguments[2], arguments[3]}) {
        const size_t count = static_cast<uint32_t>(arguments[0]);
        const auto bits = readMemory<uint8_t>(sleeper.process, set, (count + 7) / 8);
        for (size_t bit = 0; bit < std::min(count, 8 * bits.size()); ++bit) {
          if ((bits[bit / 8] >> bit % 8 & 1) != 0) {
            descriptors.push_back(static_cast<int>(bit));
          }
        }
      }
      return descriptors;
    case SYS_epoll_wait:
    case SYS_epoll_pwait:
    case SYS_epoll_pwait2:
      return membersOfEpoll(sleeper.process, static_cast<int>(arguments[0]));
    default:
      return {};
  }
}

std::vector<int> membersOfEpoll(int process, int set) {
  std::vector<int> members;
  const std::string info = readFile(procPath(process) + "/fdinfo/" + std::to_string(set));
  for (size_t at = 0; (at = info.find("tfd:", at)) != std::string::npos;) {
    members.push_back(std::atoi(info.c_str() + (at += 4)));
  }
  return members;
}

std::string pathOpenedBy(const SleepingThread& sleeper) {
  const uint64_t address = sleeper.arguments[sleeper.call == SYS_openat ? 1 : 0];
  const auto path = readMemory<char>(sleeper.process, address, kMaxPathShown);
  return {path.begin(), std::ranges::find(path, '\0')};
}

}  // namespace pgsim::conductor
