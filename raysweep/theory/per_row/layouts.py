"""The two ways to assign unknowns to rows: one set per row, or one per class of a rotated table.

A layout has *nodes*, at which the rows' side is evaluated, and a matrix `X`, whose rows enter the
linear step. It converts between the two.
"""

from dataclasses import dataclass

import numpy as np

from raysweep.arrays import Array
from raysweep.model.channel import Channel
from raysweep.theory.gaussian import build_panel_rule, compute_density
from raysweep.theory.per_row.rows import RowResponse
from raysweep.theory.per_row.sites import Cavities, Marginals, Sites

_HALF_EDGES = np.array([0.03, 0.15, 0.6, 2.5, 6.0])
_SCORES, _SCORE_WEIGHTS = build_panel_rule(np.concatenate([-_HALF_EDGES[::-1], [0], _HALF_EDGES]))
"""A rule for a standard normal true score. It is dense near 0, where a class label changes."""
_UNIFORM_RULE = build_panel_rule(np.linspace(-4.5, 4.5, 49))


def select_score_rule(labels: str | Channel) -> tuple[Array, Array]:
    """Return the nodes and weights for the true score. A channel may change at any score."""
    return _UNIFORM_RULE if isinstance(labels, Channel) else (_SCORES, _SCORE_WEIGHTS)


@dataclass(frozen=True, eq=False)
class RowLayout:
    """Every row of a real table is a node.

    Attributes:
        X: The matrix of the linear step.
        truth: Each node's target, or its true score for each placement.
        weights: The fraction of the table's rows that each node represents.
    """

    X: Array
    truth: Array
    weights: Array

    def compute_sites(self, cavities: Cavities, response: RowResponse) -> Sites:
        """Return the nodes' sites that reproduce the `response` of the rows."""
        chi, mu, v = cavities
        stiffness = np.clip(
            self.average_shared_nodes(response.stiffness), 1e-10 / (1 + chi), (1 - 1e-6) / chi
        )
        d = stiffness / (1 - stiffness * chi)
        gamma, gamma_variance = self.project_nodes(response.gradient_mean * (1 + d * chi) + d * mu)
        s = (
            self.average_shared_nodes(response.gradient_variance) * (1 + d * chi) ** 2
            - d**2 * v
            + gamma_variance
        )
        return Sites(d, gamma, np.maximum(s, 0))

    def average_shared_nodes(self, values: Array) -> Array:
        """Return the mean of `values` over the nodes that share their unknowns."""
        return values

    def project_nodes(self, values: Array) -> tuple[Array, Array | float]:
        """Split the nodes' `values` into a part that is not random and the variance of the rest."""
        return values, 0.0

    def to_row_sites(self, sites: Sites) -> Sites:
        """Convert the sites of the nodes to those of the rows of `X`."""
        return sites

    def to_node_marginals(self, marginals: Marginals) -> Marginals:
        """Convert the marginals of the rows of `X` to those of the nodes."""
        return marginals


@dataclass(frozen=True, eq=False)
class RotationLayout(RowLayout):
    """The average over all rotations of each group of rows: a class, or else the whole table.

    A vector with one entry per row keeps its component along two basis vectors: the indicators of
    the classes, or the constant and the truth. The rotation turns the rest into Gaussian noise.
    Only inner products within a group matter, so `X` holds each group's triangular QR factor.

    Attributes:
        row_count: The number N of rows of the table.
        row_groups: The group of each row of `X`.
        node_groups: The group of each node.
        row_basis: The orthonormal basis, as a 2 × row × placement array.
        node_basis: The same basis as a function on the nodes.
    """

    row_count: int
    row_groups: Array
    node_groups: Array
    row_basis: Array
    node_basis: Array

    def average_shared_nodes(self, values: Array) -> Array:
        return self._average_groups(self.node_groups, self.weights * values.mean(axis=1))

    def project_nodes(self, values: Array) -> tuple[Array, Array]:
        projection = _combine_basis(self.node_basis, self._compute_node_coordinates(values))
        return projection, self.average_shared_nodes((values - projection) ** 2)

    def to_row_sites(self, sites: Sites) -> Sites:
        nodes = np.searchsorted(self.node_groups, self.row_groups)
        gamma = _combine_basis(self.row_basis, self._compute_node_coordinates(sites.gamma))
        return Sites(sites.d[nodes], gamma, sites.s[nodes])

    def to_node_marginals(self, marginals: Marginals) -> Marginals:
        coordinates = (self.row_basis * marginals.mean).sum(axis=1)
        remainder = marginals.mean - _combine_basis(self.row_basis, coordinates)
        h, variance = (
            self._average_groups(self.row_groups, values.mean(axis=1) / self.row_count)
            for values in (marginals.h, marginals.variance + remainder**2)
        )
        return Marginals(h, _combine_basis(self.node_basis, coordinates), variance)

    def _compute_node_coordinates(self, values: Array) -> Array:
        return self.row_count * self.weights @ (self.node_basis * values)

    def _average_groups(self, groups: Array, terms: Array) -> Array:
        """Return, for each node, the sum of its group's `terms` over the group's weight."""
        means = np.bincount(groups, terms) / np.bincount(self.node_groups, self.weights)
        return means[self.node_groups, None]


def build_class_layout(X: Array, target: Array) -> RotationLayout:
    """Return the layout of a table in which each class is rotated about its own mean."""
    classes, counts = np.unique(target, return_counts=True)
    factors = [_compute_triangular_factor(X[target == label]) for label in classes]
    groups = np.arange(len(classes))
    row_groups = np.repeat(groups, [len(factor) for factor in factors])
    stacked = np.concatenate(factors)
    row_basis = (row_groups == groups[:, None]) * stacked[:, 0] / np.sqrt(counts)[:, None]
    nodes = classes[:, None].astype(float), counts / len(X)
    bases = row_basis[..., None], np.diag(counts**-0.5)[..., None]
    return RotationLayout(stacked[:, 1:], *nodes, len(X), row_groups, groups, *bases)


def build_score_layout(
    X: Array, target: Array | None, signals: Array | None, labels: str | Channel
) -> RotationLayout:
    """Return the layout of a table that is rotated with its numeric `target` or its true scores."""
    N, p = X.shape
    factor = _compute_triangular_factor(X if target is None else np.column_stack([X, target]))
    truth = factor[:, -1:] if signals is None else factor[:, 1:] @ signals
    norms = np.linalg.norm(truth, axis=0)
    nodes, weights = select_score_rule(labels)
    weights = weights * compute_density(nodes)
    weights /= weights.sum()
    scores = nodes[:, None] / np.sqrt(N * weights @ nodes**2)
    row_basis = np.broadcast_arrays(factor[:, :1] / N**0.5, truth / np.maximum(norms, 1e-150))
    node_basis = np.broadcast_arrays(N**-0.5, scores * (norms > 0))
    groups = np.zeros(len(factor), int), np.zeros(len(scores), int)
    bases = np.array(row_basis), np.array(node_basis)
    return RotationLayout(factor[:, 1 : p + 1], scores * norms, weights, N, *groups, *bases)


def _compute_triangular_factor(X: Array) -> Array:
    """Return a matrix of at most p + 1 rows whose columns have the inner products of [1, X]."""
    return np.asarray(np.linalg.qr(np.column_stack([np.ones(len(X)), X]), mode="r"))


def _combine_basis(basis: Array, coordinates: Array) -> Array:
    return (basis * coordinates[:, None]).sum(axis=0)
