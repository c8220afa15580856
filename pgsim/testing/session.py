"""The warm servers of a pytest session."""

import pytest

from pgsim.job.servers import Servers

# Tests with one rank need another server than those with more, and so does a heavy test module.
_MOST_IDLE = 3
_SERVERS = pytest.StashKey[Servers]()


def servers_of(config: pytest.Config) -> Servers:
    if _SERVERS not in config.stash:
        servers = config.stash[_SERVERS] = Servers(most_idle=_MOST_IDLE)
        config.add_cleanup(servers.close)
    return config.stash[_SERVERS]
