"""Other libraries' paths for the general losses and penalties, with warm starts where available.

Each function takes X, y, raysweep's `lam` and `l1_ratio`, and a tolerance `tol`, and returns one
flat row of coefficients per λ.
"""

from functools import partial

import numpy as np
from _path_peers import convert_parameters


def _fit_each_value(model, X, y, parameter, values):
    X = np.ascontiguousarray(X)
    return np.array(
        [model.set_params(**{parameter: value}).fit(X, y).coef_.flatten() for value in values]
    )


def fit_logistic_regression(solver, X, y, lam, l1_ratio, tol):
    from sklearn.linear_model import LogisticRegression

    alphas, peer_l1_ratio = convert_parameters(X, lam, l1_ratio)
    options = {"fit_intercept": False, "warm_start": True, "max_iter": 10**6, "random_state": 0}
    model = LogisticRegression(solver=solver, l1_ratio=peer_l1_ratio, tol=tol, **options)
    return _fit_each_value(model, X, y, "C", 1 / (len(X) * alphas))


def fit_liblinear(loss, X, y, lam, l1_ratio, tol):
    from sklearn.svm import LinearSVC, LinearSVR

    model_class = partial(LinearSVC, loss="hinge") if loss == "hinge" else LinearSVR
    model = model_class(dual=True, fit_intercept=False, tol=tol, max_iter=10**8, random_state=0)
    return _fit_each_value(model, X, y, "C", 1 / (len(X) * lam))


def fit_quantile_regressor(X, y, lam, l1_ratio, tol):
    from sklearn.linear_model import QuantileRegressor

    return _fit_each_value(
        QuantileRegressor(fit_intercept=False),
        X,
        y,
        "alpha",
        convert_parameters(X, lam, l1_ratio)[0] / 2,
    )


def fit_skglm(loss, X, y, lam, l1_ratio, tol):
    from skglm import datafits, solvers
    from skglm.experimental import PDCD_WS, Pinball
    from skglm.penalties import L1_plus_L2

    alphas, peer_l1_ratio = convert_parameters(X, lam, l1_ratio)
    options = {"max_iter": 1000, "tol": tol * alphas[-1]}
    if loss == "absolute":  # skglm's pinball loss is the sum of |y − z|/2.
        datafit, solver, alphas = Pinball(0.5), PDCD_WS(**options), alphas * len(X) / 2
    elif loss == "huber":
        datafit, solver = datafits.Huber(1.0), solvers.AndersonCD(fit_intercept=False, **options)
    else:
        datafit, solver = datafits.Logistic(), solvers.ProxNewton(fit_intercept=False, **options)
    path = [np.zeros(X.shape[1])]
    for alpha in alphas:
        start = path[-1].copy()
        path.append(
            solver.solve(X, y, datafit, L1_plus_L2(alpha, peer_l1_ratio), start, X @ start)[0]
        )
    return np.array(path[1:])


def fit_skglm_dual(X, y, lam, l1_ratio, tol):
    from skglm.datafits import QuadraticSVC
    from skglm.penalties import IndicatorBox
    from skglm.solvers import AndersonCD

    solver = AndersonCD(max_iter=1000, tol=tol, fit_intercept=False)
    signed_rows, dual, path = np.asfortranarray(X.T * y), np.zeros(len(y)), []
    for C in 1 / (len(X) * lam):
        dual = solver.solve(
            signed_rows, y, QuadraticSVC(), IndicatorBox(C), dual, signed_rows @ dual
        )[0]
        path.append(signed_rows @ dual)
    return np.array(path)


def fit_celer_logistic(X, y, lam, l1_ratio, tol):
    from celer import celer_path

    alphas = lam * np.sqrt(len(X))
    return celer_path(X, y, "logreg", alphas=alphas, tol=tol, max_iter=1000, use_PN=True)[1].T


def fit_multi_task(library, X, y, lam, l1_ratio, tol):
    alphas, y = convert_parameters(X, lam, l1_ratio)[0], np.asfortranarray(y)
    if library == "scikit-learn":
        from sklearn.linear_model import lasso_path

        coef = lasso_path(X, y, alphas=alphas, tol=tol, max_iter=10**6, copy_X=False)[1]
    elif library == "celer":
        from celer.homotopy import mtl_path

        coef = mtl_path(X, y, alphas=alphas, tol=tol, max_iter=1000)[1]
    else:
        from skglm.datafits import QuadraticMultiTask
        from skglm.penalties import L2_1
        from skglm.solvers import MultiTaskBCD

        solver = MultiTaskBCD(max_iter=1000, tol=tol * alphas[-1], fit_intercept=False)
        coef = solver.path(X, y, QuadraticMultiTask(), L2_1(alphas[0]), alphas)[1]
    return coef.T.reshape(len(lam), -1)


def fit_cvxpy(loss, X, y, lam, l1_ratio, tol):
    import cvxpy as cp

    u, lam_parameter = cp.Variable(X.shape[1]), cp.Parameter(nonneg=True)
    z = X @ u / np.sqrt(len(X))
    losses = {
        "huber": cp.huber(y - z) / 2,
        "absolute": cp.abs(y - z),
        "hinge": cp.pos(1 - cp.multiply(y, z)),
    }
    penalty = l1_ratio * cp.norm1(u)
    if l1_ratio < 1:
        penalty += (1 - l1_ratio) / 2 * cp.sum_squares(u)
    problem, path = cp.Problem(cp.Minimize(cp.sum(losses[loss]) + lam_parameter * penalty)), []
    for lam_parameter.value in lam:
        problem.solve(cp.CLARABEL, tol_gap_abs=tol, tol_gap_rel=tol, tol_feas=tol, max_threads=1)
        path.append(u.value / np.sqrt(len(X)))
    return np.array(path)


def _make_logistic_peers(*solvers):
    return {f"scikit-learn {name}": partial(fit_logistic_regression, name) for name in solvers}


def _make_skglm_peers(loss):
    return {"skglm": partial(fit_skglm, loss)}


PEERS = {
    ("huber", "ridge"): _make_skglm_peers("huber"),
    ("huber", "elastic_net"): _make_skglm_peers("huber"),
    ("huber", "lasso"): _make_skglm_peers("huber"),
    ("absolute", "ridge"): {
        "scikit-learn": partial(fit_liblinear, "absolute"),
        **_make_skglm_peers("absolute"),
    },
    ("absolute", "elastic_net"): _make_skglm_peers("absolute"),
    ("absolute", "lasso"): {
        "scikit-learn": fit_quantile_regressor,
        **_make_skglm_peers("absolute"),
    },
    ("logistic", "ridge"): _make_logistic_peers("lbfgs", "newton-cg", "newton-cholesky")
    | _make_skglm_peers("logistic"),
    ("logistic", "elastic_net"): _make_skglm_peers("logistic") | _make_logistic_peers("saga"),
    ("logistic", "lasso"): _make_skglm_peers("logistic")
    | _make_logistic_peers("liblinear")
    | {"celer": fit_celer_logistic},
    ("hinge", "ridge"): {"scikit-learn": partial(fit_liblinear, "hinge"), "skglm": fit_skglm_dual},
    ("hinge", "elastic_net"): {},
    ("hinge", "lasso"): {},
    ("squared", "group_lasso"): {
        name: partial(fit_multi_task, name) for name in ("scikit-learn", "celer", "skglm")
    },
}
"""For each loss and penalty, the peers that solve it, ordered by expected speed."""
