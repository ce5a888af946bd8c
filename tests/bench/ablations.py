"""Zhang et al.'s ablations at nano scale, trained on BCCD with one schedule.

    python tests/bench/ablations.py FOLDER

Needs Darknet. The runs stay in FOLDER, so the same command resumes, and then only scores and times.
"""

import sys
from pathlib import Path

import darknet_cfg
from darknet_cfg.compress.fidelity import latency_ms
from darknet_cfg.rewrite.lightening import Design, lightened
from darknet_cfg.rewrite.shufflenet import VARIANTS

BCCD = Path(__file__).resolve().parents[3] / "shared/data/bccd"
ITERATIONS = 2000
#: Backbone, neck and seed. The first is nano, and so is the one with another seed.
RUNS = [
    *((backbone, "lit,dw", 0) for backbone in VARIANTS),
    ("shufflenet", "lit,dw", 1),
    *(("shufflenet", neck, 0) for neck in ("dw", "lit", "keep")),
    ("keep", "keep", 0),
]


def untrained(backbone, neck):
    network = darknet_cfg.new("yolov4-narrow", 3, (256, 192), weights=False)
    if backbone == neck == "keep":
        return network
    return lightened(network, Design(backbone, neck, width=0.5, depth=0.5)).network


def main(folder):
    test = darknet_cfg.load_dataset(BCCD).part("test")
    print("| Backbone | Neck | Seed | MB | BFLOPs | ms | mAP50 | On test | mAP50-95, on test |")
    print("|---" * 9 + "|")
    for backbone, neck, seed in RUNS:
        run = folder / f"{backbone}-{neck.replace(',', '-')}-{seed}"
        network, _, best, *_ = darknet_cfg.train(
            untrained(backbone, neck), BCCD, run, iterations=ITERATIONS, seed=seed
        )
        scores = darknet_cfg.eval(network, test)
        print(
            f"| `{backbone}` | `{neck}` | {seed} | {network.weights_bytes / 1e6:.2f}"
            f" | {network.bflops:.3f} | {latency_ms(network):.2f} | {100 * best.map50:.1f}"
            f" | {100 * scores.map50:.1f} | {100 * scores.map:.1f} |",
            flush=True,
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
