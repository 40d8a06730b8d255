"""Plug-ins of the stored studies. Their code is part of the pinned ids, so do not edit it."""

import numpy as np

import raysweep


def draw_uniform(rng, n, p):
    return rng.uniform(-np.sqrt(3), np.sqrt(3), (n, p))


def compute_l1_error(beta_hat, beta, X, y):
    return float(np.abs(beta_hat - beta).sum())


class ScaledRidge(raysweep.Penalty):
    def value(self, u):
        return u**2

    def prox(self, x, step):
        return x / (1 + 2 * step)


class ScaledSquared(raysweep.Loss):
    def value(self, y, z):
        return (y - z) ** 2

    def prox(self, y, x, step):
        return (x + 2 * step * y) / (1 + 2 * step)
