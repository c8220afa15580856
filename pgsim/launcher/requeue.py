"""`--restarts` for any command: a scheduler that runs it again after a failure.

    python requeue.py COMMAND...

Each attempt has a keeper of its own, so none of its processes lives on into the next.
"""

import os
import signal
import sys
import time

_ENDING_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


def main() -> int:
    # The job's path may lead to another pgsim, or to none.
    sys.path[0] = os.path.dirname(os.path.dirname(sys.path[0]))
    from pgsim.base.process_tree import ProcessTree
    from pgsim.record import events
    from pgsim.record.job_file import JobFile
    from pgsim.record.log import log, own_run

    options = JobFile.read(own_run()).options
    received: list[int] = []
    running: list[ProcessTree] = []

    def pass_on(number: int, _: object) -> None:
        received.append(number)
        if not running:
            sys.exit(128 + number)
        # The terminal has already sent its Ctrl-C to a job that shares it.
        if not (running[0].shares_terminal and number == signal.SIGINT):
            running[0].send_signal(number)

    for number in _ENDING_SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, pass_on)
    for attempt in range(options["restarts"] + 1):
        time.sleep(options["restart_delay"] if attempt else 0)
        environment = {**os.environ, "PGSIM_REQUEUES": str(attempt)}
        with ProcessTree(sys.argv[1:], environment, (None, 1, 2)) as tree:
            running.append(tree)
            log(events.AttemptKeeper(pid=tree.root))
            status = tree.wait()
        running.clear()
        if status == 0 or received:
            break
    return status if status >= 0 else 128 - status


if __name__ == "__main__":
    sys.exit(main())
