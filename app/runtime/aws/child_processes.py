"""Ends the child processes of an interpreter that is replaced, because they would survive it."""

import os
import signal
import sys
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from app.runtime.startup import STARTED_AT

# Indexes in /proc/<pid>/stat, counted from the field after the command name. See proc_pid_stat(5).
_PARENT_INDEX = 1
_START_TICKS_INDEX = 19


def kill_child_processes() -> None:
    """Kill the descendants that this interpreter started. A wrapper script's are older, and keep running."""
    if sys.platform != "linux":
        return
    # /proc gives start times on the boot clock.
    imported_at = time.clock_gettime(time.CLOCK_BOOTTIME) - (time.monotonic() - STARTED_AT)
    children = _list_processes_by_parent(min_start_ticks=imported_at * os.sysconf("SC_CLK_TCK"))
    pending = children[os.getpid()]
    while pending:
        pid = pending.pop()
        pending += children[pid]
        with suppress(OSError):  # It has just exited, or runs as another user.
            os.kill(pid, signal.SIGKILL)


def _list_processes_by_parent(min_start_ticks: float) -> defaultdict[int, list[int]]:
    """Return the ids of the processes that started after `min_start_ticks`, by the id of their parent."""
    children: defaultdict[int, list[int]] = defaultdict(list)
    for path in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            fields = path.read_bytes().rpartition(b")")[2].split()
            if int(fields[_START_TICKS_INDEX]) > min_start_ticks:
                children[int(fields[_PARENT_INDEX])].append(int(path.parent.name))
    return children
