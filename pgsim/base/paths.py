"""pgsim's own files. Code outside the job names those inside it by path, and never imports them."""

from pathlib import Path

PACKAGE_FOLDER = Path(__file__).parent.parent
BOOT_FOLDER = PACKAGE_FOLDER / "_boot"
LAUNCHER_SCRIPT = PACKAGE_FOLDER / "launcher" / "main.py"
REQUEUE_SCRIPT = PACKAGE_FOLDER / "launcher" / "requeue.py"
SCHEDULER_SCRIPT = PACKAGE_FOLDER / "rank" / "effects" / "scheduler.py"
SERVER_FLAG = "--server"
"""It makes the launcher a warm server."""
SPAWNED_RANK_SCRIPT = PACKAGE_FOLDER / "launcher" / "spawned_rank.py"
