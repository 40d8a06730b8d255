"""The solution of the per-row equations along a λ path, by Anderson acceleration."""

from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from raysweep.arrays import Array
from raysweep.theory.per_row.equations import Evaluation, TableEquations

CONTINUATION_TOLERANCE = 3e-2
"""The tolerance at a λ that only provides a warm start."""
MAX_ITERATIONS, RETRY_ITERATIONS = 150, 50
MAX_LOG_STEP = np.log(3.3)
"""The largest step in log λ between consecutive solutions."""
HISTORY_LENGTH = 6
NONSMOOTH_DAMPING = 0.6
ACCELERATION_RADIUS = 0.2
"""The error above which the equations are far from linear, so that only damped steps are taken."""
MAX_GROWTH = 1.5
"""The largest relative increase of a precision in a damped step."""
STALL_LENGTH = 15
"""The number of iterations without progress after which an oscillation halves the damping."""
MAX_GUESS_ERROR = 0.5
"""The error above which an extrapolated guess is dropped for the previous solution."""


class _Iterate(NamedTuple):
    """A matrix of sites, its evaluation, the sites that follow from it, and their difference."""

    sites: Array
    evaluation: Evaluation
    new_sites: Array
    residual: Array
    error: float


def iterate_solutions(
    equations: TableEquations, lam: Array, tolerance: float
) -> Iterator[Evaluation | None]:
    """Yield the solution, or None if there is no convergence, at each positive decreasing λ.

    At a solution, one pass changes the sites by a relative amount below `tolerance`.
    """
    states: deque[tuple[float, Array]] = deque(maxlen=2 if equations.l1_ratio else 3)
    previous_log_lam = max(np.log(lam[0]), 0.0)
    sites = equations.compute_sites(equations.create_initial_state(), np.exp(previous_log_lam))
    for target in np.log(lam):
        step_count = max(1, int(np.ceil((previous_log_lam - target) / MAX_LOG_STEP)))
        for log_lam in np.linspace(previous_log_lam, target, step_count + 1)[1:]:
            value = float(np.exp(log_lam))
            step_tolerance = tolerance if log_lam == target else CONTINUATION_TOLERANCE
            state = _extrapolate_state(states, log_lam) if states else None
            with np.errstate(all="ignore"):
                result = _solve_sites(
                    equations, state, sites, value, step_tolerance, MAX_ITERATIONS
                )
                if equations.is_single_precision and not (result and result.error < step_tolerance):
                    # Rounding errors can prevent convergence where columns are nearly collinear.
                    equations.set_precision(is_single=False)
                    start = result.sites if result else sites
                    result = _solve_sites(
                        equations, None, start, value, step_tolerance, RETRY_ITERATIONS
                    )
            if result and result.error < ACCELERATION_RADIUS:
                # Extrapolation from nearly equal λ values would amplify their errors.
                if states and states[-1][0] - log_lam < 0.05:
                    states.pop()
                states.append((log_lam, result.evaluation.state))
                sites = result.sites
        previous_log_lam = target
        yield result.evaluation if result and result.error < tolerance else None


def _extrapolate_state(states: deque[tuple[float, Array]], log_lam: float) -> Array:
    """Return the polynomial in log λ through `states`, with a bounded change of χ and v."""
    nodes = np.array([node for node, _ in states]) - log_lam
    weights = np.linalg.inv(np.vander(nodes, increasing=True))[0]
    last_state, bound = states[-1][1], 2 * min(nodes[-1], MAX_LOG_STEP)
    step = np.tensordot(weights, [state for _, state in states], 1) - last_state
    step[:, :2] = step[:, :2].clip(-bound, bound)
    return last_state + step


def _evaluate_sites(equations: TableEquations, sites: Array, lam: float) -> _Iterate | None:
    """Return one pass from `sites`, or None if it fails numerically."""
    try:
        evaluation = equations.evaluate_sites(sites, lam)
    except np.linalg.LinAlgError:
        return None
    new_sites = equations.compute_sites(evaluation.state, lam)
    residual = equations.compute_residual(sites, new_sites, evaluation)
    error = float(np.linalg.norm(residual))
    return _Iterate(sites, evaluation, new_sites, residual, error) if np.isfinite(error) else None


def _solve_sites(
    equations: TableEquations,
    state: Array | None,
    sites: Array,
    lam: float,
    tolerance: float,
    max_iterations: int,
) -> _Iterate | None:
    """Return the iterate with the least error, from the guess `state` or else from `sites`."""
    current = None
    if state is not None:
        current = _evaluate_sites(equations, equations.compute_sites(state, lam), lam)
    if current is None or current.error > MAX_GUESS_ERROR:
        current = _evaluate_sites(equations, sites, lam)
    if current is None:
        return None
    is_smooth = equations.rows.loss.is_smooth and not equations.l1_ratio
    damping = 1.0 if is_smooth else NONSMOOTH_DAMPING
    history: deque[tuple[Array, Array]] = deque(maxlen=HISTORY_LENGTH)
    lengths, previous_growth = np.ones((len(sites), 1)), np.zeros((len(sites), 1))
    best, stalled_count, reversal_count = current, 0, 0
    for _ in range(max_iterations):
        if best.error < tolerance:
            break
        if current.error >= ACCELERATION_RADIUS:
            history.clear()
        step = current.new_sites - current.sites
        growth = step[:, :1] / current.sites[:, :1]
        # A column that only a few rows use oscillates on its own, so each site has a step length.
        is_reversed = (growth * previous_growth < 0) & (np.abs(growth) > 0.1)
        lengths = np.where(is_reversed, lengths / 2, np.minimum(1.25 * lengths, 1)).clip(0.05)
        damped = current.sites + step * np.minimum(damping * lengths, MAX_GROWTH / np.abs(growth))
        previous_growth = growth
        history.append((damped, current.residual))
        candidate = None
        if len(history) > 1 and _is_forward(current, accelerated := _extrapolate_sites(history)):
            candidate = _evaluate_sites(equations, accelerated, lam)
            if candidate is None or candidate.error > 2 * current.error:
                candidate = None
                history.clear()
        if candidate is None:
            candidate = _evaluate_sites(equations, damped, lam)
        stalled_count += 1
        if candidate is not None:
            reversal_count += bool(candidate.error > 1.1 * current.error)
            if candidate.error < 0.9 * best.error:
                stalled_count = reversal_count = 0
            best = min(best, candidate, key=lambda iterate: iterate.error)
        if candidate is None or (stalled_count > STALL_LENGTH and reversal_count > 3):
            damping, stalled_count, reversal_count = damping / 2, 0, 0
            history.clear()
        current = candidate or best
    return best


def _is_forward(current: _Iterate, sites: Array) -> bool:
    """Return whether `sites` moves the precisions in the direction that the equations do.

    Precisions that grow geometrically would otherwise be extrapolated back to 0.
    """
    d, weights = current.sites[:, 0], np.abs(current.residual[:, 0])
    if np.linalg.norm(weights) < 0.5 * current.error:
        return True
    return bool(weights * np.sign(current.new_sites[:, 0] - d) @ (sites[:, 0] / d - 1) > 0)


def _extrapolate_sites(history: deque[tuple[Array, Array]]) -> Array:
    """Return the combination of the sites in `history` whose residuals cancel best."""
    *earlier, (sites, residual) = history
    if not earlier:
        return sites
    changes = np.array([(residual - other).ravel() for _, other in earlier])
    weights = np.linalg.lstsq(changes @ changes.T, changes @ residual.ravel(), rcond=1e-8)[0]
    step = np.zeros_like(sites)
    for weight, (other, _) in zip(weights, earlier, strict=True):
        step += weight * (other - sites)
    # A site's step is shortened as a whole if it would change d by more than a factor of about 3.
    change = step[:, :1] / sites[:, :1]
    result = sites + step / np.maximum(1, np.maximum(change / 2, -1.5 * change))
    result[:, 1] = np.maximum(result[:, 1], 0)
    return result
