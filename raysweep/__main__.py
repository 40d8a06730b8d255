from raysweep.cli import run_program

run_program()
