"""`dcfg slim` on BCCD and on the aerial set, and the embedded model: their tables in the docs.

    python tests/bench/slimming.py FOLDER

Needs Darknet, and hours. The runs stay in FOLDER, so the same command resumes.
"""

import json
import shlex
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

import embedded_data
from support.judges import SHARED
from support.timing import command_cost, heading, row

import darknet_cfg

AERIAL, BCCD = SHARED / "aerial", SHARED / "bccd"


def dcfg(command, folder, *paths):
    return command_cost([*shlex.split(command), *paths], folder)[2]


def dense_model(folder):
    """The first steps of the embedded model's card, on a shorter schedule."""
    if not (folder / "tiles").exists():
        embedded_data.main(folder / "tiles")
    dcfg("new nano --classes airplane,ship,storage_tank --input 512 -o seeded --force", folder)
    dcfg("edit seeded.cfg --input 192 -o small --force", folder)
    dcfg("train small.cfg --data tiles/small --iterations 4000 --learning-rate 0.002", folder)
    dcfg("edit small-run/best.cfg --input 576x416 -o dense --force", folder)


def show(report):
    models = report["models"]
    tested, names = models[0]["test_map50"] is not None, [x["name"] for x in models[0]["classes"]]
    recalls = (f"Recall, {name}" for name in names)
    heading("Model", "MB", "BFLOPs", "FPS", "mAP50", *["On test"] * tested, *recalls)
    for x in models:
        shares = x["map50"], *[x["test_map50"]] * tested, *(y["recall"] for y in x["classes"])
        costs = f"{x['weights_bytes'] / 1e6:.2f}", f"{x['bflops']:.3f}", f"{x['fps']:,.0f}"
        row(x["name"], *costs, *(f"{100 * share:.1f}" for share in shares))
    print(f"\n{report['verdict']}")


def embedded():
    model = darknet_cfg.load()
    variants = {
        "As it is": model,
        "`prune --rate 0.3`": darknet_cfg.prune(model, 0.3),
        "`twoscale`": darknet_cfg.twoscale(model),
    }
    heading(
        "Embedded model", "MB", "BFLOPs", "mAP50", "mAP50-95", *(f"AP50, {x}" for x in model.names)
    )
    for name, network in variants.items():
        scores = darknet_cfg.eval(network, AERIAL / "val")
        shares = scores.map50, scores.map, *(x.ap50 for x in scores.classes)
        costs = f"{network.weights_bytes / 1e6:.2f}", f"{network.bflops:.3f}"
        row(name, *costs, *(f"{100 * share:.1f}" for share in shares))


def bccd(folder):
    dcfg("new nano --classes 3 --input 256x192 --force", folder)
    stages = "--iterations 2000 --sparsity-iterations 2000 --tune-iterations 2000"
    command = f"slim nano.cfg --rate 0.6 --round-to 16 {stages} --json --data"
    show(json.loads(dcfg(command, folder, BCCD)))


def aerial(folder):
    dense_model(folder)
    stages = "--sparsity-iterations 2500 --tune-iterations 10000 --learning-rate 0.0015"
    command = f"slim dense.cfg --data tiles/small --rate 0.5 --train-input 192 {stages} --json"
    show(json.loads(dcfg(f"{command} --valid", folder, AERIAL / "val")))


def main(folder):
    folder.mkdir(exist_ok=True)
    embedded()
    bccd(folder)
    aerial(folder)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
