"""The command line: its messages, its flags and what it imports."""

import subprocess
import sys

import pytest
import yaml

import raysweep
from raysweep.cli import main

THEORY_ONLY = ["n=20", "lam=1", "penalty=ridge", "replicates=0", "mlflow.uri=off"]


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("command", "expected_phrases"),
    [
        ("design=functionl", ["design", "'functionl'", "Did you mean 'functional'", "gwas"]),
        ("+experiment=nope", ["experiment", "functional"]),
        ("replicats=5", ["'replicats'", "Did you mean 'replicates'"]),
        ("noise.sclae=2", ["Did you mean 'noise.scale'"]),
        ("design=gwas design.gwas.blocksize=2", ["design.gwas.block_size"]),
        ("design.gwas.block_size=2", ["no effect", "design=gwas"]),
        ("design=iid design.iid.df=3", ["no effect", "design.iid.law=student_t"]),
        ("+grid.noise.df=[3,5]", ["no effect", "noise.law=student_t"]),
        ("labels=sign +grid.noise.scale=[1,2]", ["no effect"]),
        ("n=5 +grid.n=[6,7]", ["n is given twice"]),
        ("noise.scale=[0.5,1]", ["+grid.noise.scale="]),
        ("labels=[linear,sign]", ["+grid.labels="]),
        ("design=iid design.iid.law=[sparse,uniform]", ["+grid.design.iid.law="]),
        ("design.block_size=4", ["design.NAME.block_size"]),
        ("noise=0.5", ["noise.scale"]),
        ("grid=3", ["mapping"]),
        ("lam=range(1,4)", ["lam=[1,2,3]"]),
        ("lam=1e-200", ["1e-30"]),
        ("p=${nope}", ["nope"]),
        ("+grid.nois.scale=[1,2]", ["nois.scale"]),
        ("+grid.replicates=[1,2]", ["cannot be swept"]),
        ("+cases=[{m:2}]", ["'m'"]),
        ("+cases=3", ["cases must be a list"]),
        ("lam=-1", ["lam", "at least 0", "-1"]),
        ("lam=[0.1,-2]", ["lam", "-2"]),
        ("lam=log:0:1:5", ["log:0:1:5", "above 0"]),
        ("lam=log:1:2", ["log:LOW:HIGH:COUNT"]),
        ("lam=log:1:2:5000", ["1,000"]),
        ("lam=nan", ["lam"]),
        ("n=0", ["n must be a whole number", "got 0"]),
        ("n=2.5", ["n must be a whole number"]),
        ("n=[]", ["n must have at least one"]),
        ("n=10,20", ["n=[10,20]", "--multirun"]),
        ("n=[10", ["Cannot read"]),
        ("functional", ["Cannot read"]),
        ("n=1000000", ["GB", "limit"]),
        ("p=10 ratio=2", ["p or ratio"]),
        ("n=1 ratio=0.1", ["p = 0"]),
        ("signal.weights=[0.5,0.6]", ["signal.weights must sum to 1", "1.1"]),
        ("signal.values=[0,1,2]", ["signal.weights", "signal.values"]),
        ("signal.path=nope.csv", ["nope.csv"]),
        ("signal=3", ["signal"]),
        ("noise.law=cauchy", ["noise.law", "student_t"]),
        ("noise.scale=-1", ["noise.scale"]),
        ("noise.outlier_rate=0.1", ["noise.outlier_scale"]),
        ("design=iid design.iid.df=2", ["design.iid.df", "above 2"]),
        ("design=additive design.additive.block_size=0", ["design.additive.block_size"]),
        ("design=random_features covariance=ar1", ["covariance of its own"]),
        ("design=random_features design.random_features.activation=rulu", ["relu"]),
        ("design=mixture design.mixture.base=mixture", ["base"]),
        ("design=mixture design.mixture.base=random_features", ["isotropic"]),
        ("design=custom", ["design.custom.draw"]),
        ("design=custom design.custom.draw=absent.draw", ["absent"]),
        ("covariance=file", ["covariance.file.path"]),
        ("penalty=elastic_net penalty.elastic_net.l1_ratio=2", ["penalty.elastic_net.l1_ratio"]),
        ("loss=hinge", ["hinge", "labels=sign"]),
        ("labels=sign outputs=2", ["one output"]),
        ("design=mixture metric=max_error", ["metric", "test_error"]),
        ("exponents=[m]", ["exponents", "'m'"]),
        ("metrics=[speed]", ["recovery"]),
        ("precision=5", ["precision"]),
        ("margin=0", ["margin"]),
        ("replicates=-1", ["replicates"]),
        ("ray.workers=-1", ["ray.workers"]),
        ("name=../up", ["name"]),
        ("+figures.mine.kind=pie", ["figures.mine.kind"]),
        (f"+grid.seed={list(range(101))} +grid.noise.scale={list(range(50))}", ["10,100 cells"]),
    ],
)
def test_main_reports_invalid_input_in_one_line(command, expected_phrases, capsys, tmp_path):
    assert main(command.replace(", ", ",").split()) == 2
    message = capsys.readouterr().err
    assert len(message.splitlines()) == 1
    assert [phrase for phrase in expected_phrases if phrase not in message] == [], message
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("argument", ["--help", "design=nope", "loss=hinge"])
@pytest.mark.slow
def test_main_validates_before_slow_imports(argument):
    code = (
        "import sys, raysweep.cli; raysweep.cli.main(sys.argv[1:]);"
        "sys.exit(str({'ray', 'mlflow', 'numba', 'pandas', 'scipy'} & set(sys.modules)))"
    )
    result = subprocess.run([sys.executable, "-c", code, argument], capture_output=True, text=True)
    assert result.stderr.splitlines()[-1] == "set()"


def test_cfg_prints_config_without_secrets(capsys):
    assert main(["+experiment=gwas", "--cfg", "job", "n=7", "mlflow.uri=http://a:secret@b"]) == 0
    text = capsys.readouterr().out
    config = yaml.safe_load(text)
    assert (config["n"], config["design"]["gwas"]["stay"]) == (7, 0.5) and "secret" not in text


@pytest.mark.slow
def test_multirun_creates_study_per_value(tmp_path):
    assert main(["-m", *THEORY_ONLY, "design=glob(g*)", "noise.scale=1"]) == 0
    assert len(list((tmp_path / "results/studies").iterdir())) == 2
    assert [path.name for path in tmp_path.iterdir()] == ["results"]


def write_experiment(directory, name, text):
    (directory / "my conf/experiment").mkdir(parents=True, exist_ok=True)
    (directory / f"my conf/experiment/{name}.yaml").write_text(text)
    return ["--config-dir", "my conf", f"+experiment={name}"]


@pytest.mark.slow
def test_config_dir_experiment_is_listed_and_runs(tmp_path, capsys):
    text = "# @package _global_\n# My question.\ndefaults:\n  - gwas\n  - _self_\nratio: 2\n"
    arguments = write_experiment(tmp_path, "mine", text)
    assert main([*arguments[:2], "--list"]) == 0
    listing = capsys.readouterr().out
    assert all(
        phrase in listing for phrase in ("My question.", "signed_basis", "hinge", "group_lasso")
    )
    assert main([*arguments, *THEORY_ONLY]) == 0
    (study,) = (tmp_path / "results/studies").glob("mine-*")
    config = yaml.safe_load((study / "config.yaml").read_text())
    assert config["ratio"] == 2 and list(config["design"]) == ["gwas"]


@pytest.mark.parametrize(
    ("name", "text", "phrase"),
    [
        ("typo", "# @package _global_\nreplicate: 5\n", "Did you mean 'replicates'"),
        ("deep", "# @package _global_\ndesign:\n  gwas:\n    sty: 1\n", "design.gwas.stay"),
        ("chosen", "# @package _global_\ndesign: gwas\n", "override /design: gwas"),
        ("bare", "n: 5\n", "# @package _global_"),
        ("broken", "# @package _global_\nn: [5\n", "line"),
        ("gwas", "# @package _global_\nn: 5\n", "Rename"),
    ],
)
def test_experiment_file_error_names_cause(name, text, phrase, tmp_path, capsys):
    assert main(write_experiment(tmp_path, name, text)) == 2
    assert phrase in capsys.readouterr().err


@pytest.mark.slow
def test_name_of_100_cjk_characters_runs(tmp_path):
    assert main([*THEORY_ONLY, "name=" + "統" * 100]) == 0
    assert raysweep.load(tmp_path / "results").tables.name == "統" * 100


def test_main_on_windows_points_to_wsl(monkeypatch, capsys):
    monkeypatch.setattr(sys, "platform", "win32")
    assert main(THEORY_ONLY) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert "WSL" in line


@pytest.mark.slow
def test_program_prints_to_latin1_terminal(monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "latin-1")
    command = [sys.executable, "-m", "raysweep", "--cfg", "job", "name=λ"]
    assert b"name: \\u03bb" in subprocess.run(command, capture_output=True, check=True).stdout
