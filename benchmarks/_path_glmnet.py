"""glmnet as a peer. It is timed inside an R process, so passing the data is not counted.

The request "load" makes R read input.bin. The request "THRESH TIMEOUT" makes it fit the path and
write the seconds and the coefficients to output.bin, or only infinity after TIMEOUT seconds.
"""

import math
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import _path_peers as peers
import numpy as np


@contextmanager
def start_glmnet_server(rscript, environment):
    """Yield a function like `measure_time_at_accuracy` that times glmnet in `rscript`."""
    command = [rscript, "--vanilla", Path(__file__).resolve().with_suffix(".R")]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with (
        tempfile.TemporaryDirectory() as directory,
        subprocess.Popen(command, cwd=directory, env=environment, **pipes) as server,
    ):

        def measure_glmnet(X, y, alphas, r, beta, risk, cap):
            # glmnet rescales y, which changes the ℓ2 term unless the mean square of y is 1.
            scale = math.sqrt(y @ y / len(y))
            weight = r / scale + 1 - r
            header = [*X.shape, len(alphas), r / scale / weight]
            values = np.concatenate([header, alphas * weight, y / scale, X.T.ravel()])
            values.tofile(Path(directory, "input.bin"))
            print("load", file=server.stdin)

            def try_tolerance(tol):
                # R's timeout is in wall time, so it leaves a margin for a busy machine.
                print(tol**2, 2 * cap + 0.3, file=server.stdin, flush=True)
                if not server.stdout.readline():
                    raise RuntimeError(f"{rscript} failed with exit status {server.wait()}.")
                output = np.fromfile(Path(directory, "output.bin"))
                coef = scale * output[1:].reshape(-1, X.shape[1])
                return output[0], peers.compute_risk_error(coef, beta, risk)

            return peers.search_tolerance(try_tolerance, cap)

        yield measure_glmnet
