"""How far labellers agree: Cohen's kappa on labels, and IoU on masks."""

import os
from collections import defaultdict
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np

from groundlink.core.damage_classes import DamageTaxonomy, damage_taxonomy
from groundlink.core.errors import EvidenceError
from groundlink.core.metrics import classification_scores, cohen_kappa, confusion
from groundlink.core.records import Failure
from groundlink.core.taxonomy import SEVERITY_LEVELS
from groundlink.imagery.scores import Confusion, confusion_of, mean_of_defined
from groundlink.media.masks import IGNORE, Mask, read_mask
from groundlink.store.snapshot import Snapshot

# What WD-CD asks of a labeller.
LEAST_KAPPA, LEAST_IOU = 0.80, 0.85

_MASK_SUFFIXES = (".png", ".tif", ".tiff", ".bmp", ".gif", ".json")
_OPINIONS = """
    select false as other, reviewer as labeller, asset, label
    from reviews where task = $1 and held and not lapsed
    union all
    select true, '(' || route || ')', asset, label
    from labels where task = $1 and route != 'human' and label is not null
    order by other, labeller
"""


@dataclass(frozen=True)
class Agreement:
    first: str
    second: str
    items: int  # That both gave a class.
    cannot_tell: int  # Left out, as one or both could not tell.
    agreement: float | None
    kappa: float | None  # Undefined where both gave one and the same class throughout.
    weighted_kappa: float | None  # Quadratic, for severity.
    qualifies: bool | None


@dataclass(frozen=True)
class MaskAgreement:
    iou: float | None  # The mean over `classes`.
    qualifies: bool | None
    classes: dict[str, float]  # Over all pixels, for each class that either drew.
    masks: list[dict[str, Any]]  # Each pair's `name` and `iou`, the lowest first.
    failed: list[Failure]


def label_agreement(snapshot: Snapshot, task: str) -> list[Agreement]:
    """For each two labellers with assets in common. Routes other than people are in brackets."""
    said: defaultdict[tuple[bool, str], dict[str, str | None]] = defaultdict(dict)
    for row in snapshot.query(_OPINIONS, [task]).to_pylist():
        said[row["other"], row["labeller"]][row["asset"]] = row["label"]
    levels, found = SEVERITY_LEVELS if task == "severity" else None, []
    for one, other in combinations(said, 2):
        if not (shared := said[one].keys() & said[other].keys()):
            continue
        pairs = [(a, b) for id_ in shared if (a := said[one][id_]) and (b := said[other][id_])]
        first, second = [a for a, _ in pairs], [b for _, b in pairs]
        scores = classification_scores(first, second, levels)
        kappa = cohen_kappa(confusion(first, second, sorted({*first, *second})))
        found.append(
            Agreement(
                *(one[1], other[1], len(pairs), len(shared) - len(pairs)),
                *(scores["accuracy"], kappa, scores.get("qwk")),
                qualifies=None if kappa is None else kappa >= LEAST_KAPPA,
            )
        )
    return found


def mask_agreement(
    first: str | os.PathLike[str], second: str | os.PathLike[str], taxonomy: str | None = None
) -> MaskAgreement:
    """IoU between two labellers' masks: two files, or two folders whose files share their names.

    A `taxonomy` names the classes, and lets masks hold its colours. The background is no class.
    """
    classes = damage_taxonomy(taxonomy) if taxonomy else None
    pairs, failed = _paired(Path(first), Path(second))
    total, masks = np.zeros((IGNORE, IGNORE), np.int64), []
    for name, (one, other) in pairs.items():
        try:
            counts = _compared(one, other, classes)
        except EvidenceError as error:
            failed.append(Failure(error.source, error.reason))
            continue
        total += counts
        masks.append({"name": name, "iou": mean_of_defined(_ious(counts).values())})
    if not masks:
        raise EvidenceError(failed[0].source, failed[0].reason)
    names = dict(enumerate(classes.classes if classes else ()))
    by_class = {names.get(id_, str(id_)): iou for id_, iou in _ious(total).items()}
    iou = mean_of_defined(by_class.values())
    masks.sort(key=lambda row: (row["iou"] is None, row["iou"]))
    return MaskAgreement(iou, None if iou is None else iou >= LEAST_IOU, by_class, masks, failed)


def _ious(counts: Confusion) -> dict[int, float]:
    unions = counts.sum(axis=0) + counts.sum(axis=1) - counts.diagonal()
    return {int(c): float(counts[c, c] / unions[c]) for c in np.flatnonzero(unions) if c}


def _compared(one: Path, other: Path, classes: DamageTaxonomy | None) -> Confusion:
    first, second = _read(one, classes), _read(other, classes)
    if first.shape != second.shape:
        sizes = ["{1} x {0}".format(*mask.shape) for mask in (first, second)]
        raise EvidenceError(
            other, f"it has {sizes[1]} pixels, and {one} has {sizes[0]}. Draw both on one image."
        )
    return confusion_of(np.where(second == IGNORE, second, first), second, IGNORE)


def _read(path: Path, classes: DamageTaxonomy | None) -> Mask:
    if path.suffix.lower() == ".json":
        from groundlink.media.xbd import read_xbd_labels

        return read_xbd_labels(path)
    if classes is None:
        return read_mask(path)
    ids: dict[Any, int] = {id_: id_ for id_ in (*range(len(classes.classes)), IGNORE)}
    return read_mask(path, ids | {colour: id_ for id_, colour in enumerate(classes.colours)})


def _paired(first: Path, second: Path) -> tuple[dict[str, tuple[Path, Path]], list[Failure]]:
    if not (first.is_dir() or second.is_dir()):
        return {first.stem: (first, second)}, []
    ones, others = _masks_in(first), _masks_in(second)
    pairs, failed = {}, []
    for name in sorted(ones.keys() | others.keys()):
        if len(ones[name]) == len(others[name]) == 1:
            pairs[name] = ones[name][0], others[name][0]
        else:
            reason = f"each folder needs exactly one mask named {name!r}. Add or remove one."
            failed.append(Failure(str((ones[name] or others[name])[0]), reason))
    return pairs, failed


def _masks_in(folder: Path) -> defaultdict[str, list[Path]]:
    found = defaultdict(list)
    for path in sorted(folder.rglob("[!.]*")):
        if path.suffix.lower() in _MASK_SUFFIXES:
            found[path.relative_to(folder).with_suffix("").as_posix()].append(path)
    if not found:
        raise EvidenceError(folder, "this is no folder of masks. Give two folders, or two files.")
    return found
