"""Ids and draws equal those of release 0.1.0, and its stored studies load and replay.

pins.json, replays.json and release-0.1.0/ were written by that release. Never regenerate them.
"""

import json
import sys
from pathlib import Path

import pandas as pd
import pytest
from compatibility.pins import INPUT_DIRECTORY, list_overrides, summarize_sample
from support import build_first_cell

import raysweep
from raysweep.hashing.version import use_id_version

DIRECTORY = Path(__file__).parent
PINS = json.loads((DIRECTORY / "pins.json").read_text())
REPLAYS = json.loads((DIRECTORY / "replays.json").read_text())

USER_CODE_OPTIONS = {"design=custom", "loss=custom", "penalty=custom"}
HAS_RELEASE_BYTECODE = sys.version_info[:2] == (3, 11)
BYTECODE_REASON = "The release hashed the bytecode of plug-ins, here that of Python 3.11."

# The release's general solvers could return the fit at λ = 0, so these cells are fitted again.
CORRECTED_SOLVER_OPTIONS = {
    *(f"loss={name}" for name in ("absolute", "hinge", "huber", "logistic")),
    *(f"experiment={name}" for name in ("classification", "multi_output")),
    "penalty=group_lasso",
}


@pytest.fixture(autouse=True)
def input_directory(monkeypatch):
    monkeypatch.chdir(INPUT_DIRECTORY)


@pytest.mark.parametrize("option", PINS)
def test_draws_equal_release(option):
    cell = build_first_cell(list_overrides(option))
    twin = cell.twin
    if option == "design=table":  # A table's twin now has many rotations; stored studies keep one.
        with use_id_version(1):
            twin = build_first_cell(list_overrides(option)).twin
    for role, model in (("design", cell.model), ("twin", twin.model)):
        sample = model.create_population().draw_sample(3)
        expected = pytest.approx(PINS[option][role]["draw"], rel=1e-7, abs=1e-7)
        assert summarize_sample(sample.X, sample.y, sample.beta) == expected


@pytest.mark.parametrize("option", PINS)
def test_version_1_ids_equal_release(option):
    if option in USER_CODE_OPTIONS and not HAS_RELEASE_BYTECODE:
        pytest.skip(BYTECODE_REASON)
    with use_id_version(1):
        cell = build_first_cell(list_overrides(option))
        for role, actual in (("design", cell), ("twin", cell.twin)):
            assert actual.id == PINS[option][role]["cell_id"]
            assert actual.theory_id == PINS[option][role]["theory_id"]


@pytest.mark.parametrize("option", sorted(PINS.keys() - USER_CODE_OPTIONS - {"design=table"}))
def test_current_ids_change_only_where_corrected(option):
    cell = build_first_cell(list_overrides(option))
    for role, actual in (("design", cell), ("twin", cell.twin)):
        assert (actual.id != PINS[option][role]["cell_id"]) == (option in CORRECTED_SOLVER_OPTIONS)
        assert actual.theory_id == PINS[option][role]["theory_id"]


@pytest.mark.parametrize("name", REPLAYS)
def test_released_study_loads_and_replays(name):
    (path,) = DIRECTORY.glob(f"release-0.1.0/studies/{name}-*")
    study = raysweep.load(path, trust_code=name in ("plugins", "sklearn"))
    for file in path.glob("*.parquet"):
        stored = pd.read_parquet(file)
        pd.testing.assert_frame_equal(getattr(study, file.stem)[list(stored)], stored)
    assert len(study.replicates) == len(study.cells) * 4 * 2
    if name == "plugins" and not HAS_RELEASE_BYTECODE:
        pytest.skip(BYTECODE_REASON)
    for cell, expected in REPLAYS[name].items():
        assert summarize_sample(*study.replay(cell, 2)) == pytest.approx(expected, rel=1e-7)
