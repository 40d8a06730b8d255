"""Cleans up after a killed driver. Ray would leave its directory, and an agent for a minute.

Run as a script, it reads process ids and start times from a pipe that closes when the driver dies.
"""

import contextlib
import shutil
import sys


def main(directory: str) -> None:
    lines = sys.stdin.readlines()
    import psutil

    killed_processes = []
    for pid, start_time in map(str.split, lines):
        with contextlib.suppress(psutil.Error):
            if (process := psutil.Process(int(pid))).create_time() == float(start_time):
                process.kill()
                killed_processes.append(process)
    psutil.wait_procs(killed_processes, timeout=1)
    shutil.rmtree(directory, ignore_errors=True)


if __name__ == "__main__":
    main(sys.argv[1])
