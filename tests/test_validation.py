import numpy as np
import pytest
from scipy import sparse

from raysweep import InputError, validation

MASKED = np.ma.masked_equal([2, 4, 6, -999], -999)


@pytest.mark.parametrize(("values", "index"), [(MASKED, "3"), ([MASKED.data, MASKED], "1, 3")])
def test_array_with_masked_entry_is_refused(values, index):
    with pytest.raises(InputError, match=rf"y must have no missing values.*\[{index}\]"):
        validation.validate_array("y", values, 1, 2)


def test_array_with_empty_mask_is_accepted():
    array = validation.validate_array("y", MASKED[:3], 1)
    assert type(array) is np.ndarray and array.tolist() == [2, 4, 6]


def test_sparse_array_error_names_cause():
    with pytest.raises(InputError, match="covariance is a sparse matrix"):
        validation.validate_array("covariance", sparse.eye(3), 2)
