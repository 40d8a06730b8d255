"""The theory is selected by the declared capabilities of a penalty, not by its type."""

import numpy as np
import pytest
from theory.helpers import DuckTyped, make_ar1, make_columns

from raysweep.errors import InputError
from raysweep.model.capabilities import PenaltyCapabilities
from raysweep.model.penalties import PENALTIES, ElasticNet, GroupLasso, Penalty
from raysweep.theory.api import predict

BETA = make_columns(0, 2, -2, counts=(24, 8, 8)) / 10
TWO_OUTPUT_BETA = np.c_[BETA, -BETA / 2]


class DoubledGroupLasso(GroupLasso):
    def value(self, u):
        return 2 * super().value(u)

    def prox(self, x, step):
        return super().prox(x, 2 * step)


class GroupElasticNet(Penalty):
    def value(self, u):
        return ElasticNet().value(np.linalg.norm(u, axis=-1))

    def prox(self, x, step):
        return GroupLasso().prox(x, step / 2) / (1 + step / 2)

    def declare_capabilities(self):
        return PenaltyCapabilities(l1_ratio=0.5, groups_outputs=True)


class DoubledRidge(Penalty):
    def value(self, u):
        return u**2

    def prox(self, x, step):
        return x / (1 + 2 * step)


def test_group_lasso_subclass_without_overrides_matches_group_lasso():
    class RenamedGroupLasso(GroupLasso):
        pass

    expected = predict(TWO_OUTPUT_BETA, 100, 0.5, "group_lasso")
    assert predict(TWO_OUTPUT_BETA, 100, 0.5, RenamedGroupLasso()).equals(expected)


@pytest.mark.parametrize(
    ("beta", "penalty"),
    [
        (BETA, DoubledGroupLasso()),
        (TWO_OUTPUT_BETA, DoubledGroupLasso()),
        (TWO_OUTPUT_BETA, DuckTyped(GroupLasso())),
        (TWO_OUTPUT_BETA, GroupElasticNet()),
    ],
)
def test_other_grouped_penalties_have_no_theory(beta, penalty):
    with pytest.raises(InputError, match="only the group lasso has a theory"):
        predict(beta, 100, 0.5, penalty)


def test_declared_l1_ratio_selects_elastic_net_on_one_output():
    assert predict(BETA, 100, 0.5, GroupElasticNet()).equals(predict(BETA, 100, 0.5, "elastic_net"))


def test_registered_penalty_without_declaration_uses_its_prox(monkeypatch):
    monkeypatch.setitem(PENALTIES, "doubled_ridge", DoubledRidge)
    actual, expected = predict(BETA, 100, 0.5, "doubled_ridge"), predict(BETA, 100, 1, "ridge")
    assert actual.estimation_risk[0] == pytest.approx(expected.estimation_risk[0], rel=1e-4)
    with pytest.raises(InputError, match="ridge, the lasso or the elastic net"):
        predict(BETA, 100, 0.5, "doubled_ridge", covariance=make_ar1(0.5, len(BETA)))
