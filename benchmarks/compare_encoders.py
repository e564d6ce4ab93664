"""Compare image encoders on the scenes and photos of a collection.

    python benchmarks/compare_encoders.py fidelity FOLDER vit-b16 siglip-b16
    python benchmarks/compare_encoders.py probe FOLDER vit-b16 spixvit-adapted-from-vit-b16

FOLDER holds assets.csv and events.csv. `fidelity` gives the cosine of int8 to fp32. `probe` trains
a linear probe for hazard on the train split and scores it on val and test.
Vectors are kept in the model cache, so a run that is stopped resumes.
"""

import argparse
import csv
import random
from pathlib import Path

import numpy as np

from groundlink.encoders.built import cache_folder
from groundlink.encoders.pipeline import Item, encode_items, resolve_precision
from groundlink.encoders.registry import get_encoder
from groundlink.encoders.runtimes.cpu import recipe
from groundlink.encoders.spec import fingerprint

KINDS = ("satellite", "photo")


def sample(folder, kind, splits, count):
    with (folder / "events.csv").open() as events, (folder / "assets.csv").open() as assets:
        hazards = {row["event"]: row["hazard"] for row in csv.DictReader(events)}
        rows = [r for r in csv.DictReader(assets) if r["kind"] == kind and r["split"] in splits]
    random.Random(0).shuffle(rows)
    rows = [row for row in rows if row["event"]][:count]
    return [Item(kind, folder / r["path"]) for r in rows], [hazards[r["event"]] for r in rows]


def vectors(spec, items, precision="auto"):
    precision = resolve_precision(spec, precision, "cpu")
    kept = cache_folder() / f"{spec.name}-compared-{precision}-{recipe(spec)}"
    kept.mkdir(parents=True, exist_ok=True)
    files = {
        x: kept / f"{fingerprint(str(x.path.resolve()), x.path.stat().st_mtime)}.npy" for x in items
    }
    missing = [item for item in items if not files[item].exists()]
    for encoded in encode_items(spec, missing, precision=precision, device="cpu"):
        for index, reason in encoded.failures.items():
            raise SystemExit(f"{missing[index].path}: {reason}")
        for index, vector in zip(encoded.indices, encoded.vectors, strict=True):
            np.save(files[missing[index]], vector)
    return np.array([np.load(files[item]) for item in items])


def describe(a, b):
    cosines = (a * b).sum(axis=1)
    return f"mean {cosines.mean():.4f}, worst {cosines.min():.4f}, over {len(cosines)} images"


def fidelity(folder, specs, count):
    items = [x for kind in KINDS for x in sample(folder, kind, ("val", "test"), count)[0]]
    for spec in specs:
        print(spec.name, describe(vectors(spec, items, "int8"), vectors(spec, items, "fp32")))


def probe(folder, specs, count):
    from sklearn.linear_model import LogisticRegression
    from sklearn.metrics import f1_score
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    for kind in KINDS:
        train, taught = sample(folder, kind, ("train",), 2 * count)
        scored, truth = sample(folder, kind, ("val", "test"), count)
        for spec in specs:
            model = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
            found = vectors(spec, scored)
            guesses = model.fit(vectors(spec, train), taught).predict(found)
            print(
                f"{kind}, {spec.name}: accuracy {np.mean(guesses == truth):.2f}, macro-F1 "
                f"{f1_score(truth, guesses, average='macro'):.2f} ({len(train)} to train)"
            )
            if spec is not specs[0] and spec.model == specs[0].model:
                print(f"  cosine to {specs[0].name}:", describe(found, vectors(specs[0], scored)))


if __name__ == "__main__":
    measures = {"fidelity": fidelity, "probe": probe}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=measures)
    parser.add_argument("folder", type=Path)
    parser.add_argument("encoders", nargs="+", type=get_encoder)
    parser.add_argument("--count", type=int, default=50, help="images of each kind to score")
    arguments = parser.parse_args()
    measures[arguments.measure](arguments.folder, arguments.encoders, arguments.count)
