"""Overrides and keyword arguments expand to the expected cells."""

import dataclasses
import pkgutil

import numpy as np
import pytest

import raysweep
from raysweep.config.keys import GROUPS
from raysweep.config.overrides import expand_multirun, parse_overrides
from raysweep.config.registry import ConfigRegistry
from raysweep.config.spec import build_spec
from raysweep.runner import build_validated_spec


def build_spec_from_command(command, **keys):
    return build_spec(command.split(), keys)


def list_cell_values(command, *keys, **keywords):
    spec = build_spec_from_command(command, **keywords)
    return [
        tuple(spec.parameters[c.id].get(key) for key in keys) for c in spec.plan.requested_cells
    ]


def collect_cell_ids(command):
    return {cell.id for cell in build_spec_from_command(command).plan.requested_cells}


def test_spec_defaults():
    keys = "design", "covariance", "penalty", "loss", "n", "p"
    assert list_cell_values("", *keys) == [
        ("gaussian", "identity", penalty, "squared", 500, 300) for penalty in ("lasso", "ridge")
    ]
    plan = build_spec_from_command("").plan
    np.testing.assert_allclose(plan.requested_cells[0].lam, np.geomspace(0.05, 5, 30))
    assert (plan.replicate_count, plan.margin, len(plan.cells)) == (400, 0.05, 2)


def test_grid_multiplies_lists_and_shares_twins():
    spec = build_spec_from_command(
        "design=[additive,gwas] penalty=[lasso,ridge] n=[200,400,800] ratio=1.5"
    )
    assert (len(spec.plan.requested_cells), len(spec.plan.cells)) == (12, 18)
    assert spec.swept_keys == ("design", "penalty", "n")
    assert [len(family) for family in spec.size_families] == [3] * 4


def test_grid_sweeps_parameter_only_for_its_option():
    key = "design.additive.block_size"
    values = list_cell_values(
        f"design=[additive,gwas] penalty=ridge +grid.{key}=[2,[3,4]]", "design", key
    )
    assert values == [("additive", 2), ("additive", [3, 4]), ("gwas", None)]


def test_cases_set_keys_jointly():
    cases = "+cases=[{n:20,noise:{scale:2}},{n:40,p:7,design:gwas}]"
    values = list_cell_values(f"penalty=ridge ratio=2 {cases}", "design", "n", "p", "noise.scale")
    assert values == [("gaussian", 20, 40, 2), ("gwas", 40, 7, 1)]


def test_reference_resolves_per_cell():
    key = "design.functional.block_size"
    assert list_cell_values("penalty=ridge n=[10,20] p=${n}", "n", "p") == [(10, 10), (20, 20)]
    values = list_cell_values(
        f"penalty=ridge design=functional n=[10,20] ratio=2 {key}=${{p}}", key
    )
    assert values == [(20,), (40,)]
    swept = "penalty=ridge +grid.noise.scale=[1,2] signal.values=[0,${noise.scale}]"
    assert list_cell_values(swept, "signal.values") == [([0, 1],), ([0, 2],)]


def test_study_id_covers_analysis_settings():
    changes = "", "metric=support", "margin=0.1", "replicates=5", "precision=0.1", "metric=recovery"
    assert len({build_spec_from_command(change).plan.id for change in changes}) == len(changes)
    assert (
        build_spec_from_command("penalty=[ridge,lasso] ray.workers=1").plan.id
        == build_spec_from_command("").plan.id
    )


def test_overrides_take_precedence_over_experiment():
    assert set(list_cell_values("+experiment=functional p=50", "n", "p")) == {(500, 50)}
    assert set(list_cell_values("+experiment=functional +grid.p=[5,6]", "p")) == {(5,), (6,)}
    assert set(list_cell_values("+experiment=phase_transition ratio=2 n=10", "p")) == {(20,)}
    key = "design.functional.block_size"
    assert set(list_cell_values(f"+experiment=block_growth {key}=7", key)) == {(7,)}
    assert set(list_cell_values(f"+experiment=block_growth ~grid.{key}", key)) == {(10,)}
    assert list_cell_values("+experiment=block_growth design=gwas", "design") == [("gwas",)] * 2
    assert set(list_cell_values("+experiment=functional ~covariance", "covariance")) == {
        ("identity",)
    }
    assert list_cell_values("+experiment=multi_source design=gwas", "design") == [("gwas",)] * 2


def test_base_design_reads_its_parameters():
    covariances = "design.mixture.covariances=[ar1,{name:ar1,correlation:0.9}]"
    base = "design.mixture.base=gwas design.gwas.block_size=4"
    cell = build_spec_from_command(f"design=mixture {base} {covariances}").plan.requested_cells[0]
    design = cell.model.design
    assert (design.base.name, design.base.block_size) == ("gwas", 4)
    assert [covariance.correlation for covariance in design.covariances] == [0.5, 0.9]
    assert cell.twin.model.design.base.name == "gaussian"


@pytest.mark.parametrize(
    "overrides",
    [
        "lam=[0.5,1]",
        "lam=[1.0,0.5,1] noise.scale=1.0 p=300",
        "lam=lin:0.5:1:2 replicates=7 margin=0.1 ray.workers=1 output=elsewhere name=other",
    ],
)
def test_cell_id_ignores_irrelevant_settings(overrides):
    assert collect_cell_ids(f"penalty=[ridge,lasso] {overrides}") == collect_cell_ids("lam=[1,0.5]")


def test_cell_id_covers_model_and_estimator():
    changes = ["", "seed=1", "lam=1", "n=501", "noise.scale=2", "noise.law=laplace", "design=iid"]
    changes += ["signal.snr=1", "labels=sign", "covariance=ar1", "loss=huber", "controls=false"]
    changes += ["loss=huber loss.huber.delta=2", "design=iid design.iid.law=uniform"]
    assert len(set.union(*map(collect_cell_ids, changes))) == 2 * len(changes)


def test_keywords_equal_overrides():
    penalties = [raysweep.ElasticNet(0.25), "ridge"]
    keys = {"n": np.array([10, 20]), "penalty": penalties, "noise": {"scale": 2}}
    equivalent_command = (
        "n=[10,20] penalty=[elastic_net,ridge] penalty.elastic_net.l1_ratio=0.25 noise.scale=2"
    )
    assert {
        cell.id for cell in build_spec_from_command("", **keys).plan.requested_cells
    } == collect_cell_ids(equivalent_command)


def test_overrides_keep_paths_and_uris_literal():
    spec = build_spec(["output=my results (é), 1", "mlflow.uri=http://host:5000/?a=b"], {})
    assert (spec.output, spec.tracking_uri) == ("my results (é), 1", "http://host:5000/?a=b")


@pytest.mark.parametrize("name", ConfigRegistry().list_files("experiment"))
def test_experiment_is_valid(name):
    assert build_validated_spec([f"+experiment={name}"], {}, None).name == name
    assert ConfigRegistry().get_file("experiment", name).description


@pytest.mark.parametrize("group", GROUPS)
def test_option_file_defaults_equal_class_defaults(group):
    def to_config_value(value):
        return (
            [to_config_value(x) for x in value]
            if isinstance(value, tuple)
            else getattr(value, "name", value)
        )

    for entry in ConfigRegistry().list_files(group).values():
        parameters = dict(entry.content)
        factory = pkgutil.resolve_name(parameters.pop("_target_"))
        parameters.pop("block_exponent", None)  # The config layer folds it into block_size.
        parameters.pop("step_size", None)  # The config layer chooses it from the study's designs.
        assert entry.description
        if dataclasses.is_dataclass(factory):
            defaults = {
                field.name: to_config_value(field.default) for field in dataclasses.fields(factory)
            }
            assert parameters == {key: defaults[key] for key in parameters}


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("", [0.9, 0.5]),
        ("penalty.elastic_net.l1_ratio=0.3", [0.9, 0.3]),
        ("+grid.penalty.elastic_net.l1_ratio=[0.1,0.9,0.2]", [0.9, 0.1, 0.2]),
    ],
)
def test_penalty_as_object_and_name_gives_both_cells(command, expected):
    spec = build_spec_from_command(command, penalty=[raysweep.ElasticNet(0.9), "elastic_net"])
    assert [cell.estimator.penalty.l1_ratio for cell in spec.plan.requested_cells] == expected


def test_loss_as_name_and_object_gives_both_cells():
    spec = build_spec_from_command("penalty=ridge", loss=["huber", raysweep.Huber(2.0)])
    assert {cell.estimator.loss.delta for cell in spec.plan.requested_cells} == {1, 2}


@pytest.mark.parametrize(
    "command",
    ["+grid.loss.huber.delta=[3,4]", "loss.huber.delta=3", "+cases=[{loss:{huber:{delta:3}}}]"],
)
def test_object_parameter_set_twice_is_refused(command):
    with pytest.raises(raysweep.InputError, match=r"loss\.huber\.delta is given twice"):
        build_spec_from_command(command, loss=raysweep.Huber(2.0))


def test_overrides_accept_unquoted_unicode():
    values, _ = parse_overrides(["design.table.drop=[größe,'a, β',身長]", "+figures.größe.x=n"])
    assert values == {"design.table.drop": ["größe", "a, β", "身長"], "figures.größe.x": "n"}
    runs = expand_multirun(["design.table.drop=[größe],[β]"], ConfigRegistry())
    assert runs == [["design.table.drop=[größe]"], ["design.table.drop=[β]"]]


def test_experiment_case_keeps_option_beside_its_parameter(tmp_path):
    (tmp_path / "experiment").mkdir()
    (tmp_path / "experiment/mine.yaml").write_text(
        "# @package _global_\ncases:\n  - {design: iid, design.iid.law: uniform}\n"
    )
    design = build_spec(["+experiment=mine"], {}, tmp_path).plan.requested_cells[0].model.design
    assert (design.name, design.law) == ("iid", "uniform")
