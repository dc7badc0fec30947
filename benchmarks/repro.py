"""How long `symm repro NAME` takes, beside Python's own start. The target is 2 s for each incident.

python benchmarks/repro.py
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time

from symm.lab import repro


def seconds(env: dict[str, str], *words: str) -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, *words], env=env, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


def main() -> None:
    with tempfile.TemporaryDirectory() as cache:
        env = os.environ | {"SYMM_CACHE_DIR": cache}
        python = statistics.median(seconds(env, "-c", "pass") for _ in range(9))
        print(f"{'python -c pass':28} {python:.2f} s")
        print(f"{'building the simulator, once':28} {seconds(env, '-m', 'symm', 'run', 'true'):.2f} s\n")
        print(f"{'':28} first   cached  beside Python")
        for name in [*(each.name for each in repro.incidents()), "--all"]:
            first, *later = (seconds(env, "-m", "symm", "repro", "--no-triton", name) for _ in range(4))
            cached = statistics.median(later)
            print(f"{name:28} {first:.2f} s  {cached:.2f} s  {cached / python:.0f}x")


if __name__ == "__main__":
    main()
