"""Each feature, as Python, the command and HTTP ask for it. They run in order, on one store."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import groundlink as gl
from benchmarks.suite.feature_inputs import HEAD, NETWORK
from benchmarks.suite.quick import ENCODERS


@dataclass(frozen=True)
class Feature:
    name: str  # The command, and after a comma which use of it.
    python: Callable[[gl.FeatureStore, Path, Path], Any]  # Of the store, inputs and output folder.
    options: str = ""  # The command's, in which {i} and {o} are those folders.
    http: str = ""  # A path under /api, and for a POST its JSON.
    unit: str = "assets"
    store: str | None = "evidence"


_QUICK = " ".join(f"--encoder {modality}={name}" for modality, name in ENCODERS.items())
_ROLL_UP = "select source, licence, count(*) from provenance group by all"
_PICKS = [f"a{n}" for n in range(20, 30)]
_PACKED = ", ".join(f'{{"id": "{id_}"}}' for id_ in _PICKS)
_REVIEWED = '{"reviewer": "r", "decisions": [{"asset": "a21", "task": "severity", "label": "1"}]}'
_PAIR = "--pre {i}/pre.tif --post {i}/post.tif"
_REPORT = {"seeds": 1, "tasks": ["type"], "methods": ["concat"], "settings": ["siav"]}

F = Feature
# fmt: off
FEATURES = (
    F("ingest", lambda s, i, o: s.ingest(i / "assets.csv"), "{i}/assets.csv"),
    F("encode", lambda s, i, o: s.encode(encoders=ENCODERS), _QUICK),
    F("bundle", lambda s, i, o: s.bundle()),
    F("train, link", lambda s, i, o: s.train("link"), "--task link"),
    F("index", lambda s, i, o: s.index()),
    F("build, rerun", lambda s, i, o: s.build(i / "assets.csv", encoders=ENCODERS),
      "{i}/assets.csv " + _QUICK),
    F("search, id", lambda s, i, o: s.search(id="a0"), "--id a0", "search?id=a0"),
    F("search, text", lambda s, i, o: s.search(text="flood"), "--text flood", "search?text=flood"),
    F("suggest", lambda s, i, o: s.suggest(), http="triage"),
    F("evaluate, retrieval", lambda s, i, o: s.evaluate("retrieval"), "--task retrieval"),
    F("train, type", lambda s, i, o: s.train("type", config=HEAD),
      "--task type --config {i}/head.json"),
    F("predict", lambda s, i, o: s.predict("type"), "--task type"),
    F("evaluate, type", lambda s, i, o: s.evaluate("type"), "--task type"),
    F("report", lambda s, i, o: s.report(o / "report", config=HEAD, **_REPORT),
      "--out {o}/report --seeds 1 --task type --method concat --setting siav "
      "--config {i}/head.json"),
    F("sql", lambda s, i, o: s.sql(_ROLL_UP), f"'{_ROLL_UP}'", f'sql {{"query": "{_ROLL_UP}"}}'),
    F("export", lambda s, i, o: s.export("features", o / "photos.parquet", modality="photo"),
      "features --modality photo --out {o}/photos.parquet"),
    F("audit", lambda s, i, o: s.audit()),
    F("trace", lambda s, i, o: s.trace("a20"), "a20", "trace?id=a20"),
    F("pack", lambda s, i, o: s.pack(_PICKS, o / "pack.zip"),
      " ".join(_PICKS) + " --out {o}/pack.zip", f'pack {{"picks": [{_PACKED}]}}'),
    F("label propose", lambda s, i, o: s.propose_labels()),
    F("label doubts", lambda s, i, o: s.doubts("severity"), "--task severity",
      "review?task=severity&queue=doubts"),
    F("label export", lambda s, i, o: s.export_review(o / "sheet.csv", "severity"),
      "--task severity --out {o}/sheet.csv", "review?task=severity"),
    F("label set", lambda s, i, o: s.review([gl.Decision("a20", "severity", "1")], reviewer="r"),
      "a20 1 --task severity --reviewer r", f"review {_REVIEWED}"),
    F("label audit", lambda s, i, o: s.audit_labels(), http="label-audit {}"),
    F("events list", lambda s, i, o: s.events(), http="events"),
    F("events assign", lambda s, i, o: s.assign("event-0", "a45"), "event-0 a45",
      'triage {"accept": [["a46", "event-0"]]}'),
    F("import-bundles", lambda s, i, o: s.import_bundles(i / "bundles.csv"), "{i}/bundles.csv"),
    F("import-vectors",
      lambda s, i, o: s.import_vectors(i / "vectors.parquet", name="own", modality="photo"),
      "{i}/vectors.parquet --name own --modality photo"),
    F("snapshots diff", lambda s, i, o: s.diff(1), "1"),
    F("withdraw", lambda s, i, o: s.withdraw("a40", purge=True), "a40 --purge"),
    F("compact", lambda s, i, o: s.compact()),
    F("segment", lambda s, i, o: s.segment(), unit="seconds of video", store="video"),
    F("transcribe", lambda s, i, o: s.transcribe(model="whisper-tiny", language="en"),
      "--model whisper-tiny --language en", unit="seconds of speech", store="speech"),
    F("match", lambda s, i, o: gl.match(i / "post.tif", i / "moved.tif"),
      "{i}/post.tif {i}/moved.tif", unit="pixels", store=None),
    F("change", lambda s, i, o: gl.change(i / "pre.tif", i / "post.tif", o / "change.tif"),
      "{i}/pre.tif {i}/post.tif --out {o}/change.tif", unit="pixels", store=None),
    F("damage train", lambda s, i, o: s.damage_train(config=NETWORK), "--config {i}/network.json",
      unit="tiles", store="tiles"),
    F("damage evaluate", lambda s, i, o: s.damage_evaluate(), unit="tiles", store="tiles"),
    F("damage predict",
      lambda s, i, o: s.damage_predict(pre=i / "pre.tif", post=i / "post.tif", out=o / "map.tif"),
      _PAIR + " --out {o}/map.tif", unit="pixels", store="tiles"),
    F("damage summarise", lambda s, i, o: s.damage_summarise(), unit="pixels", store="tiles"),
)
# fmt: on
