"""Run every benchmark and print Markdown tables: `python benchmarks`. It takes over an hour.

Each file of this directory also runs alone, and has a --help.
"""

import argparse
import subprocess
import sys
from pathlib import Path

parser = argparse.ArgumentParser(prog="python benchmarks", description=__doc__)
parser.add_argument("--adelie-python", help="an interpreter that has adelie; see paths.py")
parser.add_argument("--rscript", help="an Rscript that has glmnet; see paths.py")
peer_arguments = [
    f"--{name.replace('_', '-')}={value}"
    for name, value in vars(parser.parse_args()).items()
    if value
]

for name, *arguments in (
    ["paths", *peer_arguments],
    ["paths", "--held-out", *peer_arguments],
    ["losses"],
    ["losses_intercept"],
    ["group_lasso"],
    ["studies"],
    ["waits"],
    ["scaling"],
    ["controls"],
    ["inference"],
    ["tuning"],
    ["correlated_theory"],
    ["tables"],
    ["learning_curve"],
    ["row_norms"],
    ["features"],
    ["dynamics"],
    ["width"],
):
    print(f"\n## {name}{' --held-out' * ('--held-out' in arguments)}\n", flush=True)
    script = Path(__file__).with_name(f"{name}.py")
    subprocess.run([sys.executable, script, *arguments], check=True)
