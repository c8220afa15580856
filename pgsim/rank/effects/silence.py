"""Keeps a dead host's connections open and silent, where the kernel would close them.

    python -I -S silence.py SECONDS DESCRIPTOR...

A host with no power says nothing. After SECONDS it is back, knows none of its old connections, and
so resets each on which a peer has sent something. A peer that only waits never hears of it.
"""

import select
import socket
import struct
import sys
import time

_RESET_ON_CLOSE = struct.pack("ii", 1, 0)


def main() -> None:
    seconds, *descriptors = sys.argv[1:]
    connections = {int(number): socket.socket(fileno=int(number)) for number in descriptors}
    time.sleep(float(seconds))
    poller = select.poll()
    for number in connections:
        poller.register(number, select.POLLIN)
    while connections:
        for number, _ in poller.poll():
            poller.unregister(number)
            with connections.pop(number) as connection:
                connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)


if __name__ == "__main__":
    main()
