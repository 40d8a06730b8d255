"""Terminal messages and progress: a live bar, or periodic lines if the output is redirected."""

import codecs
import threading
import time
from collections.abc import Iterable
from datetime import timedelta
from typing import Any

from rich.console import Console, ConsoleOptions, RenderableType
from rich.progress import BarColumn, Progress, TextColumn
from rich.segment import Segment

from raysweep.redact import redact_text

_MIN_LINE_INTERVAL_SECONDS = 5.0
# The name of a codec error handler for terminals that cannot encode every character.
ENCODING_ERRORS = "raysweep.transliterate"

_ASCII_EQUIVALENTS = str.maketrans(
    {"λ": "lambda", "β": "beta", "Σ": "Sigma", "±": "+/-", "∞": "inf", "×": "x", "–": "-", "−": "-"}
)


def _transliterate_characters(error: UnicodeError) -> tuple[str, int]:
    """Replace unencodable characters by their ASCII equivalents, or else by escape sequences."""
    if not isinstance(error, UnicodeEncodeError):
        raise error
    text = error.object[error.start : error.end].translate(_ASCII_EQUIVALENTS)
    return text.encode("ascii", "backslashreplace").decode(), error.end


codecs.register_error(ENCODING_ERRORS, _transliterate_characters)


class _TransliteratingConsole(Console):
    """A console that prints any text in any encoding, without reconfiguring `sys.stdout`."""

    def render(
        self, renderable: RenderableType, options: ConsoleOptions | None = None
    ) -> Iterable[Segment]:
        for segment in super().render(renderable, options):
            text = segment.text.encode(self.encoding, ENCODING_ERRORS).decode(self.encoding)
            yield segment._replace(text=text)


def format_duration(seconds: float) -> str:
    """Format a duration as "45 s" or "1:02:03"."""
    return f"{max(seconds, 1):.0f} s" if seconds < 90 else str(timedelta(seconds=round(seconds)))


def format_progress(completed: int, total: int, remaining_seconds: float | None) -> str:
    """Format progress as "120 of 400 replicates, about 45 s left"."""
    text = f"{completed:,} of {total:,} replicates"
    if remaining_seconds is None:
        return text
    return f"{text}, about {format_duration(remaining_seconds)} left"


class TerminalDisplay:
    """Prints messages to standard output and progress to standard error, from any thread."""

    def __init__(self) -> None:
        options: dict[str, Any] = {"highlight": False, "markup": False, "soft_wrap": True}
        self.console = _TransliteratingConsole(emoji=False, **options)
        self._stderr = _TransliteratingConsole(stderr=True, **options)
        columns = BarColumn(30), TextColumn("{task.description}")
        self._bar = Progress(*columns, console=self._stderr, transient=True, auto_refresh=False)
        self._task_id = self._bar.add_task("")
        self._lock = threading.RLock()
        self._start_time = time.monotonic()
        self._next_line_time = self._start_time + _MIN_LINE_INTERVAL_SECONDS

    def log(self, text: str) -> None:
        """Print `text` with its credentials redacted."""
        with self._lock:
            self.close()
            self.console.print(redact_text(text))

    def update_progress(self, completed: int, total: int, remaining_seconds: float | None) -> None:
        """Show that `completed` of `total` replicates have finished."""
        if completed == total:
            self.close()
            return
        text = format_progress(completed, total, remaining_seconds)
        if self._stderr.is_terminal:
            with self._lock:
                self._bar.update(self._task_id, completed=completed, total=total, description=text)
                self._bar.start()
                self._bar.refresh()
        elif (now := time.monotonic()) >= self._next_line_time:
            self._stderr.print(text)
            # The interval grows with the elapsed time, which keeps the log of a long run short.
            interval = max(_MIN_LINE_INTERVAL_SECONDS, (now - self._start_time) / 10)
            self._next_line_time = now + interval

    def close(self) -> None:
        """Remove the progress bar."""
        with self._lock:
            if self._bar.live.is_started:
                self._bar.stop()
