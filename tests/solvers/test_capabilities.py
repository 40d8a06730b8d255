"""Solvers are selected by what a loss or a penalty declares."""

from dataclasses import dataclass

import numpy as np
import pytest
from scipy.optimize import nnls
from support import build_first_cell

import raysweep
from raysweep.model import penalties
from raysweep.model.capabilities import (
    LossCapabilities,
    PenaltyCapabilities,
    get_loss_capabilities,
    get_penalty_capabilities,
)
from raysweep.solvers import declared_solver
from raysweep.solvers.estimator import Penalized

RNG = np.random.default_rng(0)
X, Y = RNG.standard_normal((30, 8)), RNG.standard_normal((30, 3))
LAM = np.array([1.0, 0.1])


def solve_nonnegative_ridge(X, y, n, lam):
    identity, padded_y = np.eye(X.shape[1]), np.pad(y, (0, X.shape[1]))
    return np.array([nnls(np.vstack([X, (n * x) ** 0.5 * identity]), padded_y)[0] for x in lam])


@dataclass(frozen=True)
class NonnegativeRidge(raysweep.Penalty):
    name = "nonnegative_ridge"

    def declare_capabilities(self):
        return PenaltyCapabilities(squared_loss_solver=solve_nonnegative_ridge)

    def value(self, u):
        return np.where(u >= 0, u**2 / 2, np.inf)

    def prox(self, x, step):
        return np.maximum(x, 0) / (1 + step)


class RenamedGroupLasso(raysweep.GroupLasso):
    pass


class DoubledGroupLasso(raysweep.GroupLasso):
    def value(self, u):
        return 2 * super().value(u)

    def prox(self, x, step):
        return super().prox(x, 2 * step)


@pytest.mark.slow
def test_new_penalty_with_own_solver_needs_one_class_and_one_config_file(monkeypatch, tmp_path):
    monkeypatch.setattr(penalties, "PENALTIES", dict(penalties.PENALTIES))
    monkeypatch.setattr(declared_solver, "dispatch", None)  # Disables the general solver.
    penalties.register_penalty(NonnegativeRidge)
    path = raysweep.fit_path(X, Y[:, 0], LAM, penalty="nonnegative_ridge")
    assert path.status == ("ok", "ok")
    np.testing.assert_array_equal(path.coef, solve_nonnegative_ridge(X, Y[:, 0], 30, LAM))

    (tmp_path / "penalty").mkdir()
    (tmp_path / "penalty" / "nonnegative_ridge.yaml").write_text(
        f"# @package penalty.nonnegative_ridge\n_target_: {__name__}.NonnegativeRidge\n"
    )
    study = raysweep.run(
        *["design=iid", "n=30", "p=8", "lam=1", "replicates=4", "penalty=nonnegative_ridge"],
        *["ray.workers=0", "mlflow.uri=off"],
        config_dir=tmp_path,
    )
    assert set(study.cells["penalty"]) == {"nonnegative_ridge"}


def test_wrong_declared_solver_falls_back_to_general_solver():
    class WrongSolver(NonnegativeRidge):
        def declare_capabilities(self):
            return PenaltyCapabilities(squared_loss_solver=lambda X, y, n, lam: np.zeros((2, 8)))

    path = raysweep.fit_path(X, Y[:, 0], LAM, penalty=WrongSolver())
    assert path.status == ("ok", "ok")
    np.testing.assert_allclose(path.coef, solve_nonnegative_ridge(X, Y[:, 0], 30, LAM), atol=1e-6)


@pytest.mark.parametrize("method_name", ["value", "prox"])
def test_subclass_that_overrides_a_method_declares_nothing(method_name):
    def create_subclass(base):
        method = getattr(base, method_name)
        return type("Subclass", (base,), {method_name: lambda *args: method(*args)})

    assert get_loss_capabilities(create_subclass(raysweep.Huber)()) == LossCapabilities()
    assert get_penalty_capabilities(create_subclass(raysweep.Lasso)()) == PenaltyCapabilities()


@pytest.mark.parametrize(("penalty", "factor"), [(RenamedGroupLasso, 1), (DoubledGroupLasso, 2)])
@pytest.mark.parametrize("y", [Y, Y[:, 0]], ids=["three_outputs", "one_output"])
def test_group_lasso_subclass_is_fitted_with_its_own_value(penalty, factor, y):
    path = raysweep.fit_path(X, y, [*LAM, 0], penalty=penalty())
    expected = raysweep.fit_path(X, y, [*factor * LAM, 0], penalty="group_lasso")
    assert path.status == ("ok",) * 3
    np.testing.assert_allclose(path.coef, expected.coef, atol=1e-5)


@pytest.mark.parametrize(
    ("loss", "penalty", "expected"),
    [
        (raysweep.Squared(), raysweep.ElasticNet(), 0),
        (raysweep.Squared(), raysweep.GroupLasso(), 1),
        (raysweep.Logistic(), raysweep.Ridge(), 1),
        (raysweep.Huber(), NonnegativeRidge(), 1),
    ],
)
def test_revision_is_1_for_general_solvers(loss, penalty, expected):
    assert Penalized(loss, penalty).get_revision(build_first_cell([]).model, LAM) == expected


@pytest.mark.parametrize(
    ("weak", "penalty", "lam", "expected"),
    [
        (1e-12, "ridge", 0, 1),
        (1e-12, "ridge", 0.1, 0),
        (1e-12, "lasso", 0.1, 1),
        (1e-6, "ridge", 0, 0),
        (1e-6, "lasso", 0, 0),
        (0, "lasso", 0, 0),
    ],
)
def test_least_squares_revision_is_1_for_badly_scaled_columns(weak, penalty, lam, expected):
    covariance = ["covariance=strong_weak", f"covariance.strong_weak.weak={weak}"]
    cell = build_first_cell([*covariance, f"penalty={penalty}", f"lam=[{lam}]"])
    assert cell.estimator.get_revision(cell.model, cell.lam) == expected
