"""`Study.replay` on a loaded study runs only built-in, passed or trusted code."""

import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml

import raysweep

pytestmark = pytest.mark.slow

SETTINGS = ("n=20", "p=5", "penalty=ridge", "lam=1", "replicates=0", "mlflow.uri=off")
RELEASED_STUDY = Path(__file__).parents[1] / "store/format-1/studies/old-8ea58b16"
PLUGIN_SOURCE = """
def draw_signs(rng, n, p):
    return rng.choice([-1.0, 1.0], (n, p))

def compute_norm(beta_hat, beta, X, y):
    return float(beta_hat @ beta_hat)
"""


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    sys.modules.pop("replay_plugin", None)


def load_edited_study(changes):
    directory = shutil.copytree(RELEASED_STUDY, Path("received"))
    config = yaml.safe_load((directory / "config.yaml").read_text())
    (directory / "config.yaml").write_text(yaml.safe_dump(config | changes))
    return raysweep.load(directory)


@pytest.mark.parametrize(
    "changes",
    [
        {"design": {"custom": {"_target_": "x", "draw": "canary.call", "params": {}}}},
        {"design": {"mine": {"_target_": "canary.call"}}},
        {"design": {"mine": {"_target_": "raysweep.cli.os.mkdir", "path": "imported"}}},
        {
            "design": {
                "mixture": {
                    "_target_": "x",
                    "base": "gaussian",
                    "shares": [0.5, 0.5],
                    "covariances": [1, 1],
                }
            },
            "grid": {"design.mixture.base": [{"name": "custom", "draw": "canary.call"}]},
        },
        {"grid": {"design.additive._target_": ["canary.call"]}},
        {"covariance": {"mine": {"_target_": "canary.call"}}},
        {"penalty": {"custom": {"_target_": "x", "object": "canary.call"}}},
        {"estimator": {"sklearn": {"_target_": "x", "model": "canary.call"}}},
        {"metrics": ["canary.call"]},
    ],
)
def test_replay_refuses_code_named_by_config(changes):
    Path("canary.py").write_text("open('imported', 'w').close()\ncall = print\n")
    study = load_edited_study(changes)
    with pytest.raises(raysweep.InputError, match="trust_code=True"):
        study.replay(study.cells["cell"][0], 0)
    assert not Path("imported").exists()


def test_replay_resolves_builtin_option_by_name():
    study = load_edited_study(
        {"design": {"additive": {"_target_": "gone.Class", "block_size": 10}}}
    )
    cell = study.cells["cell"][0]
    np.testing.assert_array_equal(
        study.replay(cell, 0).X, raysweep.load(RELEASED_STUDY).replay(cell, 0).X
    )


def test_replay_runs_passed_or_trusted_code():
    Path("replay_plugin.py").write_text(PLUGIN_SOURCE)
    plugins = "design.custom.draw=replay_plugin.draw_signs", "metrics=[replay_plugin.compute_norm]"
    study = raysweep.run(*SETTINGS, "design=[custom,gwas]", *plugins)
    cell_ids = dict(zip(study.cells["design"], study.cells["cell"], strict=True))
    cell = cell_ids["custom"]
    with pytest.raises(raysweep.InputError, match=r"replay_plugin\.draw_signs"):
        raysweep.load(study.path).replay(cell, 1)
    assert raysweep.load(study.path).replay(cell_ids["gwas"], 1).X.shape == (20, 5)
    for sample in (
        raysweep.load(study.path, design=sys.modules["replay_plugin"].draw_signs).replay(cell, 1),
        raysweep.load(study.path, trust_code=True).replay(cell, 1),
        raysweep.load(study.path).replay(cell, 1, trust_code=True),
    ):
        np.testing.assert_array_equal(sample.X, study.replay(cell, 1).X)


def test_replay_and_check_use_config_dir():
    Path("my_conf/design").mkdir(parents=True)
    Path("my_conf/replay_plugin.py").write_text(PLUGIN_SOURCE)
    option = "# @package design.signs\n_target_: replay_plugin.draw_signs\n"
    Path("my_conf/design/signs.yaml").write_text(option)
    overrides = "design=lindeberg", "design.lindeberg.base=signs"
    raysweep.check(*overrides, config_dir="my_conf")
    study = raysweep.run(*SETTINGS, *overrides, config_dir="my_conf")
    cell = study.cells["cell"][0]
    for arguments in ({"config_dir": "my_conf"}, {"trust_code": True}):
        sys.path.remove(str(Path("my_conf").resolve()))
        del sys.modules["replay_plugin"]
        sample = raysweep.load(study.path, **arguments).replay(cell, 1)
        np.testing.assert_array_equal(sample.X, study.replay(cell, 1).X)


def test_replay_refuses_design_whose_input_changed():
    def draw_from_file(rng, n, p):
        return float(Path("sign").read_text()) * rng.standard_normal((n, p))

    Path("sign").write_text("1")
    study = raysweep.run(*SETTINGS, design=draw_from_file)
    assert study.replay(study.cells["cell"][0], 0).X.shape == (20, 5)
    Path("sign").write_text("-1")
    with pytest.raises(raysweep.InputError, match="has changed"):
        study.replay(study.cells["cell"][0], 0)
