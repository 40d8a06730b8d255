"""Numba kernels that draw exactly what NumPy's SFC64 generator would, three times as fast.

They keep the generator's state in registers, and apply a normal's sign without a branch.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba.np.random import _constants as ziggurat

from raysweep.arrays import Array
from raysweep.jit import kernel

State = tuple[Any, Any, Any, Any]

_WIDTHS, _LIMITS, _DENSITIES = ziggurat.wi_double, ziggurat.ki_double, ziggurat.fi_double
_TAIL_START, _INVERSE_TAIL_START = ziggurat.ziggurat_nor_r, ziggurat.ziggurat_nor_inv_r
_SIGNED_WIDTHS = np.concatenate([_WIDTHS, -_WIDTHS])
_U = np.uint64


def fill_array(fill: Callable[..., None], rng: np.random.Generator, *arguments: Any) -> None:
    """Call the kernel `fill` with the state of `rng`, which must use SFC64, and advance it."""
    state: Any = rng.bit_generator.state
    fill(state["state"]["state"], *arguments)
    rng.bit_generator.state = state


@kernel(no_cpython_wrapper=True, forceinline=True)
def _draw_word(state: State) -> tuple[State, Any]:
    a, b, c, counter = state
    word = a + b + counter
    rotated = (c << _U(24)) | (c >> _U(40))
    return (b ^ (b >> _U(11)), c + (c << _U(3)), rotated + word, counter + _U(1)), word


@kernel(no_cpython_wrapper=True, forceinline=True)
def _draw_uniform(state: State) -> tuple[State, float]:
    state, word = _draw_word(state)
    return state, np.int64(word >> _U(11)) * 2.0**-53


@kernel(no_cpython_wrapper=True, forceinline=True)
def _draw_normal(state: State) -> tuple[State, float]:
    """Marsaglia and Tsang's ziggurat. A word has 8 bits for the layer, a sign, and 52 for |x|."""
    while True:
        state, word = _draw_word(state)
        layer, magnitude = word & _U(255), (word >> _U(9)) & _U(2**52 - 1)
        x = np.int64(magnitude) * _SIGNED_WIDTHS[word & _U(511)]
        if magnitude < _LIMITS[layer]:
            return state, x
        while layer == 0:
            state, u = _draw_uniform(state)
            state, v = _draw_uniform(state)
            excess = -_INVERSE_TAIL_START * np.log1p(-u)
            if -2 * np.log1p(-v) > excess * excess:
                return state, (-1 if magnitude & _U(256) else 1) * (_TAIL_START + excess)
        state, u = _draw_uniform(state)
        low, high = _DENSITIES[layer], _DENSITIES[layer - _U(1)]
        if (high - low) * u + low < np.exp(-0.5 * x * x):
            return state, x


@kernel(_nrt=False)
def fill_normal(words: Array, out: Array) -> None:
    """Fill `out` with the values of `rng.standard_normal`."""
    state = words[0], words[1], words[2], words[3]
    for i in range(len(out)):
        state, out[i] = _draw_normal(state)
    words[0], words[1], words[2], words[3] = state


@kernel(_nrt=False)
def scale_to_student_t(words: Array, df: float, normals: Array) -> None:
    """Turn `normals` into Student t values of variance 1.

    The scales come from the values of `rng.standard_gamma(df / 2)`, by Marsaglia and Tsang's method
    with its constants computed once.
    """
    state, b, index = (words[0], words[1], words[2], words[3]), df / 2 - 1 / 3, 0
    c = 1 / np.sqrt(9 * b)
    while index < len(normals):
        state, x = _draw_normal(state)
        root = 1 + c * x
        if root <= 0:
            continue
        state, u = _draw_uniform(state)
        v = root * root * root
        if u < 1 - 0.0331 * (x * x) * (x * x) or np.log(u) < 0.5 * x * x + b * (1 - v + np.log(v)):
            normals[index] *= np.sqrt((df / 2 - 1) / (b * v))
            index += 1
    words[0], words[1], words[2], words[3] = state
