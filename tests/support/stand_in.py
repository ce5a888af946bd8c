"""Poses as AlexeyAB's Darknet, to fail as it does or to idle: `stand_in.py FAILURE detector`."""

import os
import sys
import time
from pathlib import Path

failure, _, *arguments = sys.argv[1:]
if not arguments:
    print("usage: darknet detector [train/test/valid/demo/map] [data] [cfg] [weights (optional)]")
    sys.exit()
Path("stand-in.txt").write_text(f"{os.getpid()}\n{' '.join(arguments)}")


def step(iteration, loss=2.5):
    print(
        f" {iteration}: {loss}, {loss} avg loss, 0.001000 rate, 1.0 seconds, 448 images", flush=True
    )


def save(seen, name="last", first_value=b""):
    content = bytearray(Path(arguments[3]).read_bytes())
    content[12 : 20 + len(first_value)] = seen.to_bytes(8, "little") + first_value
    print(f"Saving weights to backup/run_{name}.weights", flush=True)
    Path(f"backup/run_{name}.weights").write_bytes(content)


if failure == "nan":
    print("v3 (iou loss) Region 30 Avg (IOU: -nan), count: 0, total_loss = -nan")
    step(5)
    save(5 * 8)
    step(6)
    step(7, "-nan")
elif failure == "nan-weights":
    step(5)
    save(5 * 8, first_value=bytes.fromhex("0000c07f"))
    step(6)
elif failure == "memory":
    sys.exit("CUDA Error: out of memory")
elif failure == "nothing":
    save(10**6, "final")
    sys.exit()
elif failure == "idle":  # goes through the motions, and learns nothing
    keys = dict(
        x.split("=") for x in Path(arguments[2]).read_text().split("[")[1].split() if "=" in x
    )
    step(int(keys["max_batches"]))
    save(int(keys["max_batches"]) * int(keys["batch"]), "final")
    sys.exit()
elif failure == "crash":
    step(1)
    os.abort()
time.sleep(60)
