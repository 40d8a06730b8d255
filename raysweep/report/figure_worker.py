"""A process that draws some of a report's figures while the driver draws the others.

It reads the tables and the figures' indices as one pickle, and writes the figures by index as one.
"""

import contextlib
import os
import pickle
import sys

from raysweep.processes import detach_standard_output
from raysweep.report.files import render_figure


def main() -> None:
    reply = os.fdopen(detach_standard_output(), "wb")
    (tables, indices), figures = pickle.load(sys.stdin.buffer), {}
    for index in indices:
        with contextlib.suppress(Exception):  # The driver tries again, and reports the error.
            figures[index] = render_figure(tables, index)
    with reply:
        pickle.dump(figures, reply)
    os._exit(0)
