"""The commands and the Python example in docs/data.md run."""

import re
import shlex
from pathlib import Path

import numpy as np
import pytest
from bed_reader import to_bed

import raysweep
from raysweep.cli import main

PAGE = (Path(__file__).parents[2] / "docs/data.md").read_text()
SMALL_SETTINGS = ["n=20", "lam=[0.1,1]", "replicates=8", "ray.workers=0", "mlflow.uri=off"]


@pytest.mark.slow
def test_data_page_examples_run(cohort, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cohort.to_csv("cohort.csv", index=False)
    cohort.rename(columns={"status": "outcome"}).to_csv("survey.csv", index=False)
    to_bed("cohort.bed", np.random.default_rng(0).integers(0, 3, (40, 8)).astype(float))
    commands = re.findall(r"^python -m raysweep (design=table .*)", PAGE, re.MULTILINE)
    for command in commands:
        arguments = [item for item in shlex.split(command) if not item.startswith(("n=", "p="))]
        if command != commands[0]:
            arguments.append("dry_run=true")  # This reads the table, and skips the costly report.
        assert main([*arguments, *SMALL_SETTINGS]) == 0, command
    assert len(commands) == 3 and len(list(Path("results/studies").iterdir())) == 1
    run = raysweep.run
    monkeypatch.setattr(raysweep, "run", lambda design, n: run(*SMALL_SETTINGS, design=design))
    exec(re.search(r"```python\n(.*?)```", PAGE, re.DOTALL)[1], namespace := {})
    assert "test_error" in set(namespace["study"].summary["metric"])
