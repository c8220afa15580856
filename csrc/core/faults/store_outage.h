// A store that stops answering. Its server stops hearing its sockets, so clients meet their own
// timeouts, and the process that hosts it can still shut it down.
#pragma once

#include "core/base/clock.h"

namespace pgsim {

// Call in each process that may host a TCPStore, once torch is loaded. `ofLinks` also
// makes it deaf to the clients behind a cut link, and then those must call it too.
void prepareStoreOutage(bool ofLinks);
void takeStoreDown(Timeout duration);

}  // namespace pgsim
