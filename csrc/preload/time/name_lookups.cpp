// torch's TCPStore asks for the name of ::ffff:127.0.0.1, only to print it. No hosts file has that
// address, so the question would go to the name server, off the machine.
#include <netdb.h>
#include <netinet/in.h>

#include "preload/time/timed_wait.h"

extern "C" int getnameinfo(const sockaddr* address, socklen_t size, char* host, socklen_t hostSize,
                           char* service, socklen_t serviceSize, int flags) {
  if (address != nullptr && size >= sizeof(sockaddr_in6) && address->sa_family == AF_INET6) {
    const in6_addr& number = reinterpret_cast<const sockaddr_in6*>(address)->sin6_addr;
    if (IN6_IS_ADDR_V4MAPPED(&number) && number.s6_addr[12] == IN_LOOPBACKNET) {
      flags |= NI_NUMERICHOST;
    }
  }
  return PGSIM_NEXT(getnameinfo)(address, size, host, hostSize, service, serviceSize, flags);
}
