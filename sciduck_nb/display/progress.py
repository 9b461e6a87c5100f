"""A bar that appears when a query has run for a second, and goes when it ends."""

from __future__ import annotations

import sys
import threading
import time
from dataclasses import dataclass
from typing import Any

from sciduck_nb.display.settings import settings
from sciduck_nb.scan.executor import Monitor

DELAY_SECONDS = 1.0
REDRAW_SECONDS = 0.2
TEXT_WIDTH = 24


def running_shell() -> Any:
    """IPython's shell, if this is one. It is never imported for the question."""
    return sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None


@dataclass
class _Run:
    monitor: Monitor
    started: float
    drawn: float = 0.0
    #: The notebook output that holds the bar.
    handle: Any = None


class Progress:
    """Told by a connection whenever its caller waits. Only the main thread draws, since only it has a cell."""

    def __init__(self) -> None:
        self._run: _Run | None = None

    def enter(self, monitor: Monitor) -> None:
        if self._is_wanted() and (self._run is None or self._run.monitor is not monitor):
            self._clear()
            self._run = _Run(monitor, time.monotonic())

    def tick(self, monitor: Monitor) -> None:
        run, now = self._run, time.monotonic()
        due = run is not None and now - run.started >= DELAY_SECONDS and now - run.drawn >= REDRAW_SECONDS
        if run is not None and due and run.monitor is monitor and self._is_wanted():
            self._draw(run, now)

    def leave(self, monitor: Monitor, continues: bool) -> None:
        """A stream is many short waits, so its bar stays between them."""
        if self._run is None or self._run.monitor is not monitor or not self._is_wanted():
            return
        if continues and not monitor.stats.seconds:
            self.tick(monitor)
        else:
            self._clear()

    def _is_wanted(self) -> bool:
        return settings.progress and threading.current_thread() is threading.main_thread() and bool(running_shell())

    def _draw(self, run: _Run, now: float) -> None:
        from IPython.display import display

        shell = running_shell()
        if not run.drawn:
            shell.events.register("post_execute", self._clear)  # For a stream that is left half read.
        run.drawn = now
        planned = run.monitor.stats.chunks_planned
        read = min(run.monitor.stats.chunks_read, planned)
        words = f"{f'{read:,} of {planned:,} chunks' if planned else 'running'} · {now - run.started:.0f} s"
        filled = TEXT_WIDTH * read // max(planned, 1)
        text = f"{'█' * filled}{'░' * (TEXT_WIDTH - filled)} {words}"
        if hasattr(shell, "kernel"):
            amount = f' value="{read}" max="{planned}"' if planned else ""
            bar = f'<progress{amount} style="width:18em;vertical-align:middle"></progress>'
            bundle = {"text/plain": text, "text/html": f'{bar} <small style="opacity:.7">{words}</small>'}
            if run.handle is None:
                run.handle = display(bundle, raw=True, display_id=True)
            else:
                run.handle.update(bundle, raw=True)
        elif sys.stderr.isatty():
            print(f"\r{text}\x1b[K", end="", file=sys.stderr, flush=True)

    def _clear(self) -> None:
        run, self._run = self._run, None
        if run is None or not run.drawn:
            return
        running_shell().events.unregister("post_execute", self._clear)
        if run.handle is not None:
            run.handle.update({"text/plain": "", "text/html": ""}, raw=True)
        elif sys.stderr.isatty():
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)
