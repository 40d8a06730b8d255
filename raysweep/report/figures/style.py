"""The fixed style of stored figures. Matplotlib is imported only when the style is used."""

import importlib
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_REPORT_RC_PARAMS: dict[str, Any] = {
    "font.size": 9,
    "axes.titlesize": 9,
    "figure.titlesize": 10,
    "legend.fontsize": 8,
    "xtick.labelsize": 8,
    "ytick.labelsize": 8,
    "legend.frameon": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "savefig.dpi": 150,
    # TrueType text in a PDF can be searched and edited, and journals reject Type 3 fonts.
    "pdf.fonttype": 42,
}
# Matplotlib's font cache and rcParams are shared by all threads.
_matplotlib_lock = threading.Lock()


@contextmanager
def use_report_style() -> Iterator[None]:
    """Hold the Matplotlib lock, and replace the user's rcParams by those of stored figures."""
    with _matplotlib_lock, warnings.catch_warnings():
        import matplotlib.style

        warnings.filterwarnings("ignore", "Glyph .* missing")
        with matplotlib.style.context(["default", _REPORT_RC_PARAMS]):
            yield


def preload_matplotlib() -> None:
    """Import Matplotlib, and the modules that write its file formats. Any thread may call this."""
    with _matplotlib_lock:
        for name in "figure", "backends.backend_agg", "backends.backend_pdf":
            importlib.import_module(f"matplotlib.{name}")
