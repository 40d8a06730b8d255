"""The theory of sources, classes and several outputs with full covariances."""

import numpy as np
import pytest
from scipy.stats import ortho_group
from support import build_first_cell
from theory.cell_helpers import SPARSE_SIGNAL, assert_cell_matches_theory, predict_cell
from theory.helpers import make_ar1, make_columns, make_noise, predict_path

from raysweep.hashing.fingerprint import compute_fingerprint
from raysweep.model.asymptotic_models import RowType, SeveralCovariancesModel
from raysweep.model.losses import Logistic, Squared
from raysweep.model.penalties import Ridge
from raysweep.simulation.cell import THEORY_VERSION

COVARIANCES = "covariances=[[0.2,3],{name:ar1,correlation:0.8}]"
SOURCES, CLASSES = (f"design={x} design.{x}.{COVARIANCES}" for x in ("multi_source", "mixture"))


def build_model(n, b, fractions, matrices, noise_scales, signs=(0, 0, 0), **fields):
    row_types = tuple(
        RowType(fraction, np.diag(matrix), make_noise(scale), sign)
        for fraction, matrix, scale, sign in zip(fractions, matrices, noise_scales, signs)  # noqa: B905
    )
    return SeveralCovariancesModel(n, b, row_types, covariances=tuple(matrices), **fields)


def rotate_diagonals(*diagonals):
    Q = ortho_group.rvs(len(diagonals[0]), random_state=0)
    return Q, [(Q * diagonal) @ Q.T for diagonal in diagonals]


def test_rotated_sources_match_check_values():
    Q, matrices = rotate_diagonals(make_columns(1, 0.5, 2), make_columns(0.2, 3, 1))
    model = build_model(250, Q @ make_columns(0, 2, -2), [0.7, 0.3], matrices, [0.3, 1])
    values = predict_path(model, Squared(), Ridge(), 0.3).values
    actual = [values[x][0] for x in ("estimation_risk", "prediction_risk", "train_error")]
    assert actual == pytest.approx([0.321032, 0.385903, 0.212458], abs=1e-6)


def test_rotated_classes_match_check_values():
    Q, matrices = rotate_diagonals(make_columns(1, 0.5, 2), make_columns(0.5, 3, 1))
    fields = {"labels": "mixture", "mean": Q @ make_columns(0, 2, 2)}
    model = build_model(400, np.zeros(200), [0.7, 0.3], matrices, [0, 0], (1, -1), **fields)
    values = predict_path(model, Logistic(), Ridge(), 0.2).values
    actual = [values[x][0] for x in ("test_error", "train_error", "objective")]
    assert actual == pytest.approx([0.290163, 0.101358, 0.459527], abs=1e-6)


@pytest.mark.parametrize("source_count", [2, 3])
@pytest.mark.parametrize(("n", "lam"), [(60, 0.02), (20, 0.3), (20, 1e-4), (60, 1e7)])
def test_noncommuting_sources_match_plain_iteration(n, lam, source_count):
    rng, fractions, noise = np.random.default_rng(0), np.array([0.5, 0.3, 0.2]), np.array([0, 1, 2])
    factor, b = rng.normal(size=(30, 10)), rng.normal(size=30)
    matrices = np.array([make_ar1(0.9, 30), np.diag(np.geomspace(0.01, 9, 30)), factor @ factor.T])
    matrices, noise, fractions = (x[:source_count] for x in (matrices, noise, fractions))
    fractions, c = fractions / fractions.sum(), np.ones(source_count)
    s2 = c
    for _ in range(400):
        G = np.linalg.inv(np.tensordot(fractions * c, matrices, 1) + lam * np.eye(30))
        errors = G @ (lam**2 * np.outer(b, b) + np.tensordot(fractions * s2, matrices, 1)) @ G / n
        c, P = 1 / (1 + np.tensordot(matrices, G) / n), np.tensordot(matrices, errors)
        s2 = c**2 * (noise**2 + P)
    values = predict_path(
        build_model(n, b, fractions, matrices, noise), Squared(), Ridge(), lam
    ).values
    actual = [values[x][0] for x in ("estimation_risk", "prediction_risk", "train_error")]
    assert actual == pytest.approx([errors.trace(), fractions @ P, fractions @ s2], rel=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    "overrides",
    [
        f"{SOURCES} penalty=ridge intercept=true",
        f"{SOURCES} penalty=ridge loss=huber signal.placement=random",
        f"{SOURCES} penalty=ridge loss=logistic labels=logistic",
        f"{CLASSES} penalty=ridge loss=logistic intercept=true",
        "covariance=ar1 outputs=2 noise.correlation=0.5 penalty=ridge",
        "covariance=ar1 outputs=2 penalty=lasso",
    ],
)
def test_theory_matches_simulation(overrides):
    assert_cell_matches_theory(f"{overrides} n=150 p=90 lam=[0.1,1] {SPARSE_SIGNAL}", 40)


@pytest.mark.parametrize(
    ("overrides", "reason"),
    [
        (f"{SOURCES} penalty=lasso", "ridge"),
        ("covariance=ar1 outputs=2 penalty=group_lasso", "diagonal"),
    ],
)
def test_unsupported_penalty_has_reason(overrides, reason):
    assert reason in predict_cell(f"{overrides} n=20").reason


@pytest.mark.parametrize(
    ("overrides", "is_revised"),
    [
        (SOURCES, True),
        (CLASSES, True),
        ("covariance=ar1 outputs=2", True),
        ("design=multi_source", False),
        ("covariance=ar1", False),
        ("outputs=2", False),
    ],
)
def test_theory_id_changes_only_where_theory_was_missing(overrides, is_revised):
    cell = build_first_cell(f"{overrides} n=20 penalty=ridge".split())
    released_id = compute_fingerprint(THEORY_VERSION, cell.model, cell.estimator, cell.lam)
    assert (cell.theory_id != released_id) == is_revised


def test_long_path_matches_separately_solved_points():
    overrides = f"{SOURCES} penalty=ridge n=40 p=30"
    path = predict_cell(f"{overrides} lam=log:0.01:100:13")
    points = predict_cell(f"{overrides} lam=log:0.01:100:7")
    for name in ("estimation_risk", "prediction_risk", "train_error"):
        np.testing.assert_allclose(path.values[name][::2], points.values[name], rtol=1e-4)
