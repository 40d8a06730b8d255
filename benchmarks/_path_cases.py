"""The samples and λ grids of the path benchmark, and the reference solver that checks the fits."""

from dataclasses import dataclass

import numpy as np

from raysweep.model.covariances import AR1, Identity, UniformBlocks
from raysweep.model.designs.base import Gaussian
from raysweep.model.designs.blocks import Additive, Functional, SignedBasis
from raysweep.model.designs.gwas import Gwas
from raysweep.model.designs.iid import IID
from raysweep.model.model import Model
from raysweep.model.signal import Signal

DESIGNS = {
    "additive": (Additive(), Identity()),
    "functional": (Functional(), UniformBlocks()),
    "gwas": (Gwas(), Identity()),
    "signed basis": (SignedBasis(), Identity()),
    "Gaussian": (Gaussian(), Identity()),
    "Rademacher": (IID("rademacher"), Identity()),
    "AR(1), 0.8": (Gaussian(), AR1(0.8)),
}
SIGNALS = {"dense": Signal(), "sparse": Signal((0.0, 3.0), (0.95, 0.05))}


@dataclass(frozen=True)
class Case:
    """A design, its size, a signal and the number of λ."""

    design: str
    n: int
    p: int
    signal: str = "dense"
    lam_count: int = 30

    def __str__(self):
        return f"{self.n:,} × {self.p:,}, {self.design}, {self.signal}, {self.lam_count} λ"

    @property
    def lam(self):
        """The default λ grid, or its geometric midpoint for a single λ."""
        return np.geomspace(5, 0.05, self.lam_count) if self.lam_count > 1 else np.array([0.5])

    def draw_sample(self):
        design, covariance = DESIGNS[self.design]
        return (
            Model(design, self.n, self.p, covariance, SIGNALS[self.signal])
            .create_population()
            .draw_sample(0)
        )


PAPER = (Case("additive", 200, 300), Case("functional", 500, 300), Case("gwas", 400, 300))
TUNED = (
    Case("Gaussian", 50, 5),
    Case("Rademacher", 50, 500, "sparse"),
    Case("Gaussian", 100, 100, "sparse", 1),
    Case("Gaussian", 500, 300, lam_count=1),
    Case("Gaussian", 500, 300, lam_count=200),
    Case("signed basis", 500, 300),
    Case("AR(1), 0.8", 500, 300, "sparse"),
    Case("Gaussian", 200, 2000, "sparse"),
    Case("AR(1), 0.8", 300, 900, lam_count=1),
    Case("Rademacher", 1000, 100, lam_count=200),
    Case("Rademacher", 1000, 1500),
    Case("Gaussian", 1000, 10000, "sparse", 1),
    Case("Gaussian", 5000, 500, "sparse"),
    Case("Gaussian", 5000, 3000, lam_count=1),
    Case("Gaussian", 5000, 3000),
)
HELD_OUT = (
    Case("Gaussian", 80, 240),
    Case("AR(1), 0.8", 150, 60, lam_count=200),
    Case("Rademacher", 350, 700, "sparse", 200),
    Case("gwas", 700, 700, "sparse"),
    Case("functional", 400, 3000),
    Case("additive", 1500, 600, lam_count=1),
    Case("Rademacher", 800, 2400, "sparse", 1),
    Case("AR(1), 0.8", 3000, 1200),
)


def solve_reference_path(X, y, lam, l1_ratio, start):
    """Return the minimisers, by accelerated proximal gradient steps from `start` to optimality."""
    n = len(X)
    t, mu = lam[:, None] * l1_ratio * np.sqrt(n), lam[:, None] * (1 - l1_ratio) * n
    v = np.ones(X.shape[1])
    for _ in range(20):
        v = (X @ (v / np.linalg.norm(v))) @ X
    step, tolerance = 1 / (1.2 * np.linalg.norm(v) + mu), 1e-9 * np.abs(y @ X).max()
    coef, extrapolated, momentum_steps = start, start, np.zeros_like(t)
    for _ in range(100_000):
        gradient_step = extrapolated + step * ((y - extrapolated @ X.T) @ X - mu * extrapolated)
        new_coef = gradient_step - gradient_step.clip(-step * t, step * t)
        if (np.abs(new_coef - extrapolated) / step).max() < tolerance:
            return new_coef
        momentum_steps = np.where(
            ((extrapolated - new_coef) * (new_coef - coef)).sum(axis=1, keepdims=True) > 0,
            0,
            momentum_steps + 1,
        )
        coef, extrapolated = (
            new_coef,
            new_coef + momentum_steps / (momentum_steps + 3) * (new_coef - coef),
        )
    raise RuntimeError("The reference solver did not converge.")
