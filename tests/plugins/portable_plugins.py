"""Plug-ins whose bytecode and generated members differ between Python 3.11, 3.12 and 3.13."""

import dataclasses
import enum
import functools
import typing
from pathlib import Path

import numpy as np

import raysweep


def measure(beta_hat, beta, X, y, *, name="weights"):
    """A docstring,
    whose indentation Python 3.13 removes."""
    weights = [float(line) for line in Path(f"{name!s:>{len(name)}}.txt").read_text().split()]
    return np.sum(np.abs(beta_hat - beta)[1:] * weights, axis=None)


increment, decrement = (lambda x: x + 1), (lambda x: x - 1)


class Side(enum.Enum):
    LEFT = -1
    RIGHT = 1


class Bounds(typing.NamedTuple):
    low: float = 0.0


@dataclasses.dataclass(frozen=True)
class Design:
    side: Side = Side.LEFT
    bounds: Bounds = dataclasses.field(default_factory=Bounds)

    @functools.cached_property
    def scale(self):
        return self.side.value

    def draw(self, rng, n, p):
        return self.scale * rng.standard_normal((n, p))


class Penalty(raysweep.Lasso):
    inner = raysweep.ElasticNet(0.3)

    def value(self, u):
        return super().value(u) + self.inner.value(u)


PLUGINS = {
    "function": measure,
    "partial": functools.partial(measure, name="other"),
    "increment": increment,
    "decrement": decrement,
    "dataclass": Design(),
    "subclass": Penalty(),
}
