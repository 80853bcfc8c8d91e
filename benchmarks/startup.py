"""Seconds until the commands that need no torch have answered: median and worst of 15."""

import statistics
import subprocess
import time

for line in ("--help", "plugins", "fit --plugin oshot --help"):
    times = []
    for _ in range(15):
        started = time.perf_counter()
        subprocess.run(["shiftbench", *line.split()], check=True, capture_output=True)
        times.append(time.perf_counter() - started)
    print(f"shiftbench {line:28}{statistics.median(times):.3f} s  (worst {max(times):.3f})")
