"""The config is validated, and MLflow's process started, before the slow imports."""

import subprocess
import sys

import pytest

SCRIPT = """
import sys
from raysweep import cli, runner
import raysweep.study.callbacks, raysweep.study.staleness

runner.build_validated_spec(["+experiment=functional"], {}, None)
print(*{"matplotlib", "mlflow", "numba", "pandas", "pyarrow", "ray", "scipy"} & set(sys.modules))
"""


@pytest.mark.slow
def test_config_validation_imports_no_slow_library():
    assert subprocess.check_output([sys.executable, "-c", SCRIPT], text=True).split() == []
