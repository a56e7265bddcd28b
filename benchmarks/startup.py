"""How long `wakeful --help` takes to answer."""

import statistics
import subprocess
import sys
import time
from pathlib import Path

ROUNDS = 11


async def main(databases):
    command, times = [Path(sys.executable).with_name("wakeful"), "--help"], []
    for _ in range(ROUNDS):
        started = time.perf_counter()
        subprocess.run(command, check=True, capture_output=True)
        times.append(time.perf_counter() - started)
    print(f"Median of {ROUNDS}: {statistics.median(times):.2f} s")
