"""Blocks a running study, so that a fault occurs at a known point under any machine load."""

import json
import os
from pathlib import Path

PLUGIN_DIRECTORY = Path(__file__).parent / "plugins"
GATED_STUDY = (
    "design=custom",
    "design.custom.draw=my_lab.draw",
    "metrics=[my_lab.measure_with_gate]",
    "replicates=100",
    "ray.batch=8",
)
REPLICATE_COUNT, CALLS_PER_REPLICATE = 200, 2
"""The replicates of the design and its twin, and the metric calls in each."""
PLUGIN_ENVIRONMENT = {
    "PYTHONPATH": os.pathsep.join(
        filter(None, [str(PLUGIN_DIRECTORY), os.environ.get("PYTHONPATH")])
    )
}


class Gate:
    """While it is closed, each process finishes two batches of the gated study and then blocks."""

    def __init__(self, directory):
        self.directory = directory
        directory.mkdir()
        self.worker_env = {"TEST_GATE": directory, "TEST_GATE_CALLS": 20 * CALLS_PER_REPLICATE}
        self.env = self.worker_env | PLUGIN_ENVIRONMENT

    def close(self):
        (self.directory / "closed").touch()

    def open(self):
        (self.directory / "closed").unlink(missing_ok=True)

    def list_blocked_pids(self):
        return {int(file.name.split("-")[1]) for file in self.directory.glob("blocked-*")}

    def read_process_info(self):
        """Return the record that each computing process wrote about itself."""
        return [json.loads(file.read_text()) for file in self.directory.glob("info-*")]

    def reset(self):
        for file in self.directory.iterdir():
            file.unlink()
