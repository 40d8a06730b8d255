"""The structure that a loss or a penalty declares, from which solvers and theories are selected.

A class declares its structure in the method `declare_capabilities`. Callers use
`get_loss_capabilities` and `get_penalty_capabilities`, never that method or a type test. An object
without a valid declaration gets the defaults, which select code that needs only `value` and `prox`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from raysweep.arrays import Array
from raysweep.model.column_groups import GroupSize


@dataclass(frozen=True)
class LossCapabilities:
    """The closed form of a loss of the label y and the score z.

    Attributes:
        threshold: For a piecewise quadratic function of the residual y − z, the bound on its
            slope: infinity for the squared loss, δ for Huber's and 1 for the absolute loss.
            None for every other loss.
        is_smooth: Whether the loss is differentiable. Given a `threshold`, a smooth loss is
            (y − z)²/2 up to the threshold, and a nonsmooth one is |y − z|.
        is_logistic: Whether the loss is log(1 + exp(−yz)).
        is_hinge: Whether the loss is max(0, 1 − yz).
    """

    threshold: float | None = None
    is_smooth: bool = False
    is_logistic: bool = False
    is_hinge: bool = False

    @property
    def is_squared(self) -> bool:
        """Whether the loss is (y − z)²/2."""
        return self.threshold == np.inf

    @property
    def is_robust(self) -> bool:
        """Whether it is a loss of the residual with a bounded slope: Huber's or the absolute."""
        return self.threshold is not None and not self.is_squared

    @property
    def has_closed_form(self) -> bool:
        """Whether the attributes determine the loss, so that `value` and `prox` are not needed."""
        return self.threshold is not None or self.is_logistic or self.is_hinge


@dataclass(frozen=True)
class PenaltyCapabilities:
    """The closed form of a penalty r.

    Attributes:
        l1_ratio: The a in r(u) = a‖u‖ + (1 − a)‖u‖²/2, or None if r does not have that form.
        groups_outputs: Whether u is the vector of one column's coefficients for all outputs, along
            the last axis. Otherwise r acts on each output separately.
        couples_columns: Whether r is not a sum over the columns. `value` and `prox` then take the
            coefficients of all columns, along the first axis, and `l1_ratio` is None.
        group_size: Unless it is 1, r is Σ_g √|g|·‖u_g‖ over groups g of adjacent columns of this
            size, and `prox` accepts one step per column. Any other r that couples the columns
            needs a single step.
        squared_loss_solver: The penalty's own solver for the squared loss and one output, called
            as `solver(X, y, n, lam)` with positive, decreasing `lam`. It returns one row of
            coefficients per λ. Rows that fail the optimality check go to the general solver.
    """

    l1_ratio: float | None = None
    groups_outputs: bool = False
    squared_loss_solver: Callable[[Array, Array, int, Array], Array] | None = None
    couples_columns: bool = False
    group_size: GroupSize = 1

    @property
    def has_closed_form(self) -> bool:
        """Whether `l1_ratio` determines the penalty, as a sum over the columns."""
        return self.l1_ratio is not None

    @property
    def groups_columns(self) -> bool:
        """Whether it is the group lasso over groups of several columns."""
        return self.group_size != 1

    @property
    def is_even_and_finite(self) -> bool:
        """Whether the penalty is known to be even and finite, and 0 only at 0."""
        return self.has_closed_form or self.groups_columns

    @property
    def is_elastic_net(self) -> bool:
        """Whether it is the lasso, ridge or an elastic net, applied to each coefficient."""
        return self.has_closed_form and not self.groups_outputs


def get_loss_capabilities(loss: Any) -> LossCapabilities:
    """Return the capabilities of any object with the methods `value` and `prox` of a loss."""
    return loss.declare_capabilities() if _has_valid_declaration(loss) else LossCapabilities()


def get_penalty_capabilities(penalty: Any) -> PenaltyCapabilities:
    """Return the capabilities of any object with the methods `value` and `prox` of a penalty.

    Without a declaration, a penalty couples the columns if it has `separable = False`. Otherwise
    it groups the outputs if its `value` reduces the last axis.
    """
    if _has_valid_declaration(penalty):
        return penalty.declare_capabilities()
    if not getattr(penalty, "separable", True):
        return PenaltyCapabilities(couples_columns=True)
    return PenaltyCapabilities(groups_outputs=np.shape(penalty.value(np.zeros((2, 1)))) == (2,))


def _has_valid_declaration(obj: Any) -> bool:
    """Return whether `obj` uses the `value` and `prox` of the class that made the declaration."""
    declaring_class = next(
        (cls for cls in type(obj).__mro__ if "declare_capabilities" in vars(cls)), None
    )
    return declaring_class is not None and all(
        name not in getattr(obj, "__dict__", ())
        and getattr(type(obj), name, None) is getattr(declaring_class, name, None)
        for name in ("value", "prox")
    )
