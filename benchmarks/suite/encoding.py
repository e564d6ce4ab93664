"""From files to stored vectors, beside the same model in a plain PyTorch loop and in a peer.

On every side the clock starts once the model is loaded and warm. Ours then runs `ingest` and
`encode` on a new store, which copies, hashes and commits the files, and also describes each scene's
texture. A loop only saves an array. Ratios count only if our vectors are faithful to the loop's.
"""

import shutil
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

import groundlink
from benchmarks.suite import encoding_inputs as inputs
from benchmarks.suite.measure import ROOT, Bench, Row, capped, peer_python
from groundlink.core.features import unit
from groundlink.encoders.registry import DEFAULT_ENCODERS, get_encoder
from groundlink.encoders.runtimes.cpu import recipe

LEAST_COSINE = 0.985
MOST_NDCG_LOST = 0.01

_PEER_SCRIPT = ROOT / "benchmarks/suite/peers/encoders.py"
_PEER_NAMES = {"plain": "a plain PyTorch loop", "lancedb": "LanceDB's open-clip function"}
_INSTALLED_APART = ("lancedb", "sentence-transformers")
_PICTURES = ("satellite", "photo")


@dataclass(frozen=True)
class Work:
    name: str
    title: str
    target: float
    medium: str
    modalities: tuple[str, ...]
    peers: tuple[str, ...] = ("plain", "lancedb")


WORKS = (
    Work("images", "Small images", 3, "image", _PICTURES),
    Work("camera", "12 MP photos, tiled from small ones", 6, "image", ("photo",)),
    Work("footage", "Short videos", 5, "video", ("video",)),
    Work("hd", "1080p pans over tiled photos", 5, "video", ("video",)),
    Work("text", "Posts", 2, "text", ("text",), ("sentence-transformers",)),
    Work("audio", "Clips' sound", 2, "audio", ("audio",), ("transformers",)),
)


def prepare(bench: Bench) -> None:
    for work in WORKS:
        inputs.manifest(bench, work.name)
    for peer in _INSTALLED_APART:
        _python(bench, peer)
    for precision in ("fp32", "int8"):
        _linked_store(bench, precision)


def measure(bench: Bench) -> Iterator[Row]:
    for work in WORKS:
        with tempfile.TemporaryDirectory(dir=inputs.home(bench)) as folder:
            row = compare(bench, work, Path(folder))
        yield _with_retrieval(bench, row) if work.name == "images" else row


def compare(bench: Bench, work: Work, folder: Path) -> Row:
    def ours(precision: str) -> dict[str, float]:
        listed, module = inputs.manifest(bench, work.name), "benchmarks.suite.encoding_ours"
        return capped(
            [sys.executable, "-m", module, listed, folder, precision, *work.modalities]
        ).json

    def cosines(to: str) -> np.ndarray:
        vectors, reference = (unit(np.load(folder / f"{name}.npy")) for name in ("int8", to))
        return (vectors * reference).sum(axis=1)

    spec, cost = get_encoder(DEFAULT_ENCODERS[work.modalities[0]]), ours("int8")
    arguments = (work.medium, folder, spec.model, spec.revision)
    theirs = {p: capped([_python(bench, p), _PEER_SCRIPT, p, *arguments]).json for p in work.peers}
    fastest = min(theirs, key=lambda peer: theirs[peer]["seconds"])
    fidelity = cosines(work.peers[0])
    details = {"inputs": "real" if inputs.is_real(bench) else "generated", "vectors": len(fidelity)}
    details |= {f"{peer} s": theirs[peer]["seconds"] for peer in theirs if peer != fastest}
    details["ratio of CPU time"] = min(side["cpu"] for side in theirs.values()) / cost["cpu"]
    if work.medium == "audio":  # Whisper hears its padding, so its vectors are not quite ours.
        details["cosine to padded"] = float(fidelity.mean())
        ours("fp32")
        fidelity = cosines("fp32")
    details |= {"cosine to fp32": float(fidelity.mean()), "worst": float(fidelity.min())}
    return Row(
        f"{work.title}, to stored vectors",
        cost["seconds"],
        beside=_PEER_NAMES.get(fastest, fastest),
        theirs=theirs[fastest]["seconds"],
        target=work.target,
        sound=bool(fidelity.mean() >= LEAST_COSINE),
        details=details,
    )


def _with_retrieval(bench: Bench, row: Row) -> Row:
    """Scenes rank the test split's photos, by raw vectors and by a link head trained on them."""
    ours, exact = (_ndcg(_linked_store(bench, precision)) for precision in ("int8", "fp32"))
    scores = {f"nDCG@10 {m}": f"{ours[m]:.3f} against {exact[m]:.3f} in fp32" for m in ours}
    kept = all(ours[method] >= exact[method] - MOST_NDCG_LOST for method in ours)
    return replace(row, sound=row.sound and kept, details={**row.details, **scores})


def _ndcg(store: Path) -> dict[str, float]:
    rows = groundlink.open(store).evaluate("retrieval").rows
    scores = {
        r["method"]: r["ndcg@10"] for r in rows if (r["route"], r["setting"]) == ("a1", "siav")
    }
    return {method: scores[method] for method in ("raw", "link")}


def _linked_store(bench: Bench, precision: str) -> Path:
    """The whole collection's pictures at one precision, encoded again when the graph changes."""
    spec = get_encoder(DEFAULT_ENCODERS["photo"])
    version = recipe(spec) if precision == "int8" else spec.space
    location = inputs.home(bench) / "stores" / precision / version
    if not location.exists():
        shutil.rmtree(location.parent, ignore_errors=True)
        store = groundlink.open(draft := location.with_name("draft"))
        store.ingest(inputs.collection(bench), link=True)
        store.encode(_PICTURES, precision=precision, device="cpu")
        store.train("link")
        draft.rename(location)
    return location


def _python(bench: Bench, peer: str) -> Path:
    if peer in _INSTALLED_APART:
        return peer_python(bench, f"encoding-{peer}", peer)
    return Path(sys.executable)
