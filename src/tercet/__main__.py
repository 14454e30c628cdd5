from tercet.cli import run_process

run_process()
