"""`raysweep.check` accepts every built-in design, penalty and loss, and rejects invalid ones."""

import numpy as np
import pytest

import raysweep
from raysweep.config.registry import ConfigRegistry
from raysweep.config.spec import build_spec


def list_built_in_options(group):
    return [name for name in ConfigRegistry().list_files(group) if name != "custom"]


@pytest.mark.slow
@pytest.mark.parametrize("design", list_built_in_options("design"))
def test_check_accepts_built_in_design(design, tmp_path):
    np.save(tmp_path / "rows.npy", np.random.default_rng(0).exponential(size=(90, 24)))
    overrides = [f"design.table.path={tmp_path / 'rows.npy'}"] * (design == "table")
    assert raysweep.check(f"design={design}", *overrides) is None


@pytest.mark.slow
@pytest.mark.parametrize("loss", list_built_in_options("loss"))
@pytest.mark.parametrize("penalty", list_built_in_options("penalty"))
def test_check_accepts_built_in_penalty_and_loss(penalty, loss):
    assert raysweep.check(penalty=penalty, loss=loss) is None


def draw_normal(rng, n, p):
    return rng.standard_normal((n, p))


def draw_one_scaled_column(rng, n, p):
    return draw_normal(rng, n, p) * np.where(np.arange(p) == 3, 1.2, 1)


def draw_correlated_neighbours(rng, n, p):
    Z = draw_normal(rng, n, p + 1)
    return (Z[:, 1:] + 0.1 * Z[:, :-1]) / np.sqrt(1.01)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda rng, n, p: rng.random((n, p)), "has mean"),
        (lambda rng, n, p: draw_normal(rng, n, p) + 0.02, "mean"),
        (lambda rng, n, p: draw_normal(rng, n, p) / np.sqrt(n), "times the variance"),
        (lambda rng, n, p: 1.02 * draw_normal(rng, n, p), "times the variance"),
        (draw_one_scaled_column, "column 3 has variance"),
        (draw_correlated_neighbours, "correlation"),
        (
            lambda rng, n, p: 0.99**0.5 * draw_normal(rng, n, p) + 0.1 * draw_normal(rng, n, 1),
            "many pairs",
        ),
        (lambda rng, n, p: draw_normal(rng, p, n), "must have shape"),
        (lambda rng, n, p: draw_normal(np.random.default_rng(), n, p), "from rng"),
        (lambda rng, n, p: draw_normal(np.random.default_rng(0), n, p), "same X"),
        (lambda rng, n, p: draw_normal(rng, n, p) * np.nan, "finite"),
        (lambda rng, n: 1, "TypeError"),
    ],
)
def test_check_rejects_invalid_design(draw, message):
    with pytest.raises(raysweep.InputError, match=message):
        raysweep.check(design=draw, n=100, p=150)


@pytest.mark.parametrize("p", [5, *(pytest.param(p, marks=pytest.mark.slow) for p in (200, 2000))])
@pytest.mark.parametrize(
    "draw",
    [
        lambda rng, n, p: rng.standard_t(3, (n, p)) / np.sqrt(3),
        lambda rng, n, p: (rng.random((n, p)) < 0.002) * draw_normal(rng, n, p) / np.sqrt(0.002),
        lambda rng, n, p: (rng.lognormal(size=(n, p)) - np.e**0.5) / np.sqrt(np.e**2 - np.e),
        lambda rng, n, p: draw_normal(rng, n, p) * np.sqrt(3 / rng.chisquare(5, (n, 1))),
        lambda rng, n, p: (
            np.sqrt(p)
            * rng.choice([-1, 1], (n, 1))
            * (rng.integers(p, size=(n, 1)) == np.arange(p))
        ),
    ],
    ids=["t3", "sparse", "lognormal", "elliptical", "one_hot"],
)
def test_heavy_tailed_or_sparse_design_is_accepted(draw, p):
    assert build_spec([], {"design": draw, "n": 100, "p": p}).plan.requested_cells[0].model.p == p


class WrongProx(raysweep.Penalty):
    def value(self, u):
        return u**2

    def prox(self, x, step):
        return x / (1 + step)


class NotConvex(raysweep.Penalty):
    def value(self, u):
        return np.minimum(np.abs(u), 1)

    def prox(self, x, step):
        return x


class NotElementwise(raysweep.Lasso):
    def value(self, u):
        return np.abs(u).sum()


@pytest.mark.parametrize(
    ("penalty", "message"),
    [
        (WrongProx, "does not match"),
        (NotConvex, "match|convex"),
        (NotElementwise, "entry by entry"),
    ],
)
def test_check_and_fit_path_reject_invalid_penalty(penalty, message):
    with pytest.raises(raysweep.InputError, match=message):
        raysweep.check(penalty=penalty)
    with pytest.raises(raysweep.InputError, match=message):
        raysweep.fit_path(np.eye(3), np.ones(3), 1, penalty=penalty())
