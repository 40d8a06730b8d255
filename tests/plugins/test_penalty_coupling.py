"""Validation, signals, metrics and the docs' examples of penalties that couple the columns."""

import re
import shlex

import numpy as np
import pytest
from support import REPOSITORY_ROOT, build_first_cell

import raysweep
from raysweep.config.spec import build_spec
from raysweep.model.penalties import GroupLasso, Slope
from raysweep.simulation.batch import simulate_batch

GROUPS = "penalty=group_lasso penalty.group_lasso.group_size"
WEIGHTS = np.linspace(2, 1, 6)


class UndeclaredSlope(Slope):
    separable = True

    def value(self, u):
        return (np.sort(np.abs(u.ravel())) * np.linspace(1, 2, u.size)).reshape(u.shape)

    def prox(self, x, step):
        return super().prox(x, np.mean(step))


class UnsortedSlope(Slope):
    """Its prox omits the isotonic regression."""

    def prox(self, x, step):
        ranks = np.argsort(np.argsort(-np.abs(x)))
        weights = np.diff([self.value(np.arange(len(x)) < k) for k in range(len(x) + 1)])
        return np.sign(x) * np.maximum(np.abs(x) - step * weights[ranks], 0)

    def value(self, u):
        return np.linspace(3, 0.1, len(u)) @ np.sort(np.abs(u * 1.0))[::-1]


class ConcaveValue(Slope):
    def value(self, u):
        return np.sqrt(np.abs(u).sum())


class WeightedLasso:
    separable = False

    def value(self, u):
        return WEIGHTS @ np.abs(u)

    def prox(self, x, step):
        return x - np.clip(x, -step * WEIGHTS, step * WEIGHTS)


def draw_beta(overrides, replicate=0):
    model = build_first_cell(f"n=1 {overrides}".split()).model
    return model.create_population().get_beta(replicate)


@pytest.mark.parametrize(
    ("penalty", "message"),
    [
        (UndeclaredSlope(), "does not act entry by entry.* separable = False"),
        (UnsortedSlope(), "does not match its value"),
        (ConcaveValue(), "not convex"),
        (WeightedLasso(), "given a vector of p = 24 coefficients, raised ValueError"),
        (GroupLasso(25), "group of 25 columns, but p is only 24"),
    ],
)
def test_invalid_penalty_is_rejected_by_every_entry_point(penalty, message):
    for call in (
        lambda: raysweep.check(penalty=penalty),
        lambda: raysweep.fit_path(np.eye(24), np.ones(24), 1, penalty),
        lambda: raysweep.predict(np.ones(24), 30, 1, penalty),
    ):
        with pytest.raises(raysweep.InputError, match=message):
            call()


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (f"{GROUPS}=2.5", "penalty.group_lasso.group_size must be a whole number"),
        (f"{GROUPS}=[]", "penalty.group_lasso.group_size must hold at least one"),
        ("signal.group_size=0", "signal.group_size must be a whole number"),
        ("signal.group_size=11", "signal.group_size asks for a group of 11"),
        ("signal.group_size=3 signal.placement=random", "needs groups of one size"),
        ("penalty=slope penalty.slope.q=1", "penalty.slope.q must be"),
        *((f"{GROUPS}=2 metrics=[{name}]", "needs the penalty") for name in ("gcv", "coverage")),
        ("penalty=slope metrics=[alo]", "needs the penalty"),
    ],
)
def test_invalid_config_is_rejected(overrides, message):
    with pytest.raises(raysweep.InputError, match=message):
        build_first_cell(f"n=20 p=10 {overrides}".split())


@pytest.mark.slow
def test_penalty_of_fixed_length_is_fitted():
    rng = np.random.default_rng(0)
    X, y = rng.standard_normal((20, 6)), rng.standard_normal((20, 2))
    path = raysweep.fit_path(X, y, [0.3, 0], WeightedLasso(), intercept=True)
    expected = raysweep.fit_path(X / WEIGHTS, y, [0.3, 0], "lasso", intercept=True)
    np.testing.assert_allclose(path.coef * WEIGHTS[:, None], expected.coef, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("loss", ["squared", "logistic", "hinge"])
def test_check_accepts_group_lasso_over_columns(loss):
    assert raysweep.check(penalty=GroupLasso([4, 3]), loss=loss, intercept=True) is None


def test_signal_assigns_values_to_whole_groups():
    b = draw_beta("p=20 signal.group_size=[3,2] signal.weights=[0.75,0.25]")
    groups = np.split(b, np.cumsum([3, 2] * 4)[:-1])
    assert sorted(tuple(set(group)) for group in groups) == [(0,)] * 6 + [(1,)] * 2


def test_random_placement_permutes_whole_groups():
    overrides = "p=40 signal.group_size=4 signal.placement=random"
    first, second = (draw_beta(overrides, replicate).reshape(10, 4) for replicate in range(2))
    assert sorted(first.sum(axis=1)) == sorted(second.sum(axis=1)) == [0] * 5 + [4] * 5
    assert not np.array_equal(first, second)


@pytest.mark.slow
def test_selection_metrics_count_groups():
    cell = build_first_cell(f"n=40 p=20 lam=1.2 signal.weights=[0.8,0.2] {GROUPS}=[3,2]".split())
    population = cell.model.create_population()
    (replicates,), _ = simulate_batch(population, [cell], range(1))
    sample = population.draw_sample(0)
    coef = raysweep.fit_path(sample.X, sample.y, 1.2, GroupLasso([3, 2])).coef[0]
    is_selected, is_true = (
        np.array([group.any() for group in np.split(x, np.cumsum([3, 2] * 4)[:-1])])
        for x in (coef, sample.beta)
    )
    assert 0 < is_selected.mean() < 1
    assert replicates.values["support"][0, 0] == is_selected.mean()
    assert replicates.values["true_discovery_rate"][0, 0] == is_selected[is_true].mean()
    assert replicates.values["false_discovery_rate"][0, 0] == (~is_true[is_selected]).mean()


@pytest.mark.slow
def test_penalties_page_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    page = (REPOSITORY_ROOT / "docs/penalties.md").read_text()
    for language, text in re.findall(r"```(\w+)\n(.*?)```", page, re.DOTALL):
        if header := re.match(r"# (\S+\.py)\n", text):
            (tmp_path / header[1]).write_text(text)
        elif language == "python":
            exec(text, {})
        else:
            for line in text.splitlines():
                cell = build_spec([*shlex.split(line)[3:], "n=40"], {}).plan.requested_cells[0]
                (replicates,), _ = simulate_batch(cell.model.create_population(), [cell], range(1))
                assert not replicates.causes and not replicates.status.any()
