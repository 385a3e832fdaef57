"""The start of a process: its time, and keeping the garbage collector out of its imports."""

import gc
import time
from collections.abc import Iterator
from contextlib import contextmanager

#: When the import of the runtime began, on the `time.monotonic` clock.
STARTED_AT = time.monotonic()


@contextmanager
def suspend_gc(*, freeze: bool = False) -> Iterator[None]:
    """Pause collection while building long-lived objects.

    `freeze` also exempts every existing object from later collections. Use it only at import time: in a
    request, it would keep that request's garbage for ever.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if freeze:
            gc.freeze()
        if was_enabled:
            gc.enable()
