"""Ctrl-C during a run.

Python handles a signal only once the main thread is back from C, which an endless loop never is.
But it also writes the signal's number to the wake-up descriptor at once. During a run that is our
pipe, and a thread that sleeps on the pipe cancels the session.
"""

import contextlib
import os
import signal
import threading
import time
from typing import Any

from netkiln import _c
from netkiln._c import Handle, lib


class _Watcher:
    def __init__(self) -> None:
        self.running: tuple[Handle] | None = None  # a new tuple for each run
        self.displaced = -1  # an event loop's descriptor, which must still hear of every signal
        self.reader, self.writer = os.pipe()
        os.set_blocking(self.writer, False)
        threading.Thread(target=self._watch, name="netkiln-interrupt", daemon=True).start()

    def _watch(self) -> None:
        while numbers := os.read(self.reader, 64):
            if self.displaced >= 0:
                with contextlib.suppress(OSError):
                    os.write(self.displaced, numbers)
            if signal.SIGINT in numbers:
                self._cancel()

    def _cancel(self) -> None:
        # More than once, because the run may not have begun yet.
        run = self.running
        while run and run is self.running:
            lib.session_cancel(run[0])
            time.sleep(0.01)


_watcher: _Watcher | None = None
_main_thread = threading.main_thread().ident


def _after_fork() -> None:
    global _watcher, _main_thread
    if _watcher:
        if _watcher.running:  # another thread forked during a run
            signal.set_wakeup_fd(_watcher.displaced)
        os.close(_watcher.reader)
        os.close(_watcher.writer)
    _watcher, _main_thread = None, threading.get_ident()


os.register_at_fork(after_in_child=_after_fork)


def run(session: Handle, inputs: Any, count: int) -> int:
    """kiln_session_run."""
    global _watcher, _main_thread
    status: int = _c.CANCELLED
    if threading.get_ident() != _main_thread:
        return int(lib.session_run(session, inputs, count))
    watcher = _watcher = _watcher or _Watcher()
    try:
        displaced = signal.set_wakeup_fd(watcher.writer)
    except ValueError:  # an embedded interpreter, whose main thread is another
        _main_thread = None
        return run(session, inputs, count)
    try:
        if displaced != watcher.writer:  # as it is if an interrupt came just before this `try`
            watcher.displaced = displaced
        # A cancelled run changes nothing. So if the program's handler does not raise, start again.
        while status == _c.CANCELLED:
            watcher.running = (session,)
            status = lib.session_run(session, inputs, count)
    finally:
        watcher.running = None
        signal.set_wakeup_fd(watcher.displaced)
    return status
