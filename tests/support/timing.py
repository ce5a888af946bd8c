"""What a whole `dcfg` command costs from a cold start, and tables of such figures."""

import subprocess
import sys
import timeit
from pathlib import Path

# A child inherits its parent's peak memory, so a small go-between starts the command.
_GO_BETWEEN = """
import resource, subprocess, sys, time
start = time.perf_counter()
done = subprocess.run(sys.argv[1:], capture_output=True, text=True)
if done.returncode and not done.stdout:
    sys.exit(done.stderr)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e6)
print(done.stdout)
"""


def command_cost(words, folder):
    """Seconds, peak GB, and what it printed."""
    command = [sys.executable, "-c", _GO_BETWEEN, Path(sys.executable).with_name("dcfg"), *words]
    figures, _, output = subprocess.check_output(command, cwd=folder, text=True).partition("\n")
    return *map(float, figures.split()), output


def heading(*cells):
    """Starts a Markdown table, for `tests/bench/page.py` to put into the docs."""
    print()
    row(*cells)
    print("|---" * len(cells) + "|")


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def best_ms(function, repeats):
    function()
    return 1000 * min(timeit.repeat(function, number=1, repeat=repeats))
