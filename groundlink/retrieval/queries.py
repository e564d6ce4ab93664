"""Turning files and stored assets into queries."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from groundlink.core.errors import EvidenceError, UsageError
from groundlink.core.features import Features, Spaces
from groundlink.core.progress import progress
from groundlink.core.records import MODALITY_OF, Failure, Role
from groundlink.encoders.cache import encoder_of
from groundlink.encoders.models.texture import TEXTURE
from groundlink.encoders.pipeline import Item, encode_items
from groundlink.encoders.spec import EncoderSpec
from groundlink.retrieval.facts import Facts
from groundlink.retrieval.pool import Pool
from groundlink.retrieval.ranking import Query
from groundlink.retrieval.views import SCENE_ROLES, as_indexed, read_textures
from groundlink.store.objects import file_sha256
from groundlink.store.snapshot import Snapshot
from groundlink.store.vectors import ALONE, read_features, read_vectors


@dataclass(frozen=True)
class QueryFile:
    name: str
    path: Path
    pre_path: Path | None = None
    is_photo: bool = False


@dataclass(frozen=True)
class _Planned:
    name: str
    items: dict[Role, Item]
    facts: Facts


def pooled_query(pool: Pool, row: int) -> Query:
    rows = np.array([row])
    vectors = _absent(1, pool.embedding.spaces) | pool.features(rows).vectors
    name = pool.table(rows, ["id"])[0][0].as_py()
    return Query(name, Features.of(vectors), pool.facts(rows), pool.textures(rows))


def _absent(count: int, spaces: Spaces) -> dict[Role, np.ndarray]:
    return {role: np.zeros((count, spaces[m].dim), np.float32) for role, m in MODALITY_OF.items()}


def stored_queries(snapshot: Snapshot, spaces: Spaces, id_: str) -> list[Query]:
    """One query, or one for each window of a large scene or each segment of a recording."""
    cut = snapshot.read("assets", ["id"], matching=("parent", [id_]))["id"].to_pylist()
    snapshot = snapshot.about([id_, *cut])
    rows = snapshot.query(
        f"""
        select o.*, a.lon, a.lat, a.captured_at from ({ALONE}) o join _assets a on a.id = o.asset
        where $1 in (o.id, o.asset) or (a.parent = $1 and a.kind = 'satellite') order by o.id
        """,
        [id_],
    )
    if len(rows) == 0:
        raise UsageError(
            f"The store has no asset {id_!r}. "
            'List them with `groundlink sql STORE "select id, kind from assets"`.'
        )
    is_scene = rows["scene"][0].is_valid
    read = read_features(snapshot, rows, spaces, SCENE_ROLES if is_scene else tuple(MODALITY_OF))
    features = Features.of(_absent(len(rows), spaces) | as_indexed(read).vectors)
    facts = Facts.of(rows)
    textures = read_textures(snapshot, rows) if is_scene else None
    if not features.any_present().any():
        raise UsageError(f"{id_!r} has not been encoded. Run `groundlink encode STORE` first.")
    return [
        Query(
            rows["id"][i].as_py(),
            features.take([i]),
            facts.take([i]),
            textures and textures.take([i]),
        )
        for i in np.flatnonzero(features.any_present()).tolist()
    ]


def file_queries(
    snapshot: Snapshot, files: Sequence[QueryFile], spaces: Spaces
) -> tuple[list[Query], list[Failure]]:
    """One query for each photo, tile, or window of a large scene. Nothing is stored."""
    planned: list[_Planned] = []
    failed = []
    for file in files:
        try:
            planned += _plan(file)
        except EvidenceError as error:
            failed.append(Failure(error.source, error.reason))
    vectors = _absent(len(planned), spaces)
    grains = {role: np.zeros((len(planned), TEXTURE.dim), np.float32) for role in SCENE_ROLES}
    wanted: dict[EncoderSpec, list[tuple[int, Role]]] = defaultdict(list)
    for row, plan in enumerate(planned):
        for role, item in plan.items.items():
            wanted[encoder_of(spaces[item.modality])].append((row, role))
            if role in SCENE_ROLES:
                wanted[TEXTURE].append((row, role))
    broken = set()
    for encoder, slots in wanted.items():
        items = [planned[row].items[role] for row, role in slots]
        found, reasons = _embed(snapshot, encoder, items)
        for (row, role), vector in zip(slots, found, strict=True):
            (grains if encoder is TEXTURE else vectors)[role][row] = vector
        broken |= {slots[i][0] for i in reasons}
        failed += [Failure(str(items[i].path), reason) for i, reason in reasons.items()]
    features, textures = Features.of(vectors), Features.of(grains)
    queries = [
        Query(plan.name, features.take([row]), plan.facts, textures.take([row]))
        for row, plan in enumerate(planned)
        if row not in broken
    ]
    return queries, list(dict.fromkeys(failed))


def _plan(file: QueryFile) -> Iterator[_Planned]:
    from groundlink.media.probe import probe
    from groundlink.media.scenes import plan_scene

    info = probe(file.path)
    if info.format not in ("image", "raster"):
        raise EvidenceError(file.path, f"this is {info.format}, not a picture. Give an image.")
    taken = datetime.fromisoformat(info.captured_at) if info.captured_at else None
    time = taken.replace(tzinfo=taken.tzinfo or UTC).timestamp() if taken else None

    def facts(lon: float | None, lat: float | None) -> Facts:
        return Facts(np.array([""], object), *np.array([[lon], [lat], [time]], float))

    if file.is_photo:
        yield _Planned(file.name, {"photo": Item("photo", file.path)}, facts(info.lon, info.lat))
        return
    for window in plan_scene(file.path, file.pre_path).windows:
        items: dict[Role, Item] = {"post": Item("satellite", file.path, window.part)}
        if window.pre_part is not None:
            items["pre"] = Item("satellite", file.pre_path, window.pre_part)
        place = (info.lon, info.lat) if window.lon is None else (window.lon, window.lat)
        yield _Planned(
            f"{file.name}#{window.name}" if window.name else file.name, items, facts(*place)
        )


def _embed(
    snapshot: Snapshot, encoder: EncoderSpec, items: Sequence[Item]
) -> tuple[np.ndarray, dict[int, str]]:
    """Vectors from the cache where the store has seen the same bytes, else from the encoder."""
    hashes = {path: file_sha256(Path(path)) for path in {item.path for item in items} if path}
    keys = [(hashes[item.path], item.part) if item.path else None for item in items]
    vectors = read_vectors(snapshot, encoder.space, encoder.dim, keys)
    missing = np.flatnonzero(~vectors.any(axis=1))
    reasons: dict[int, str] = {}
    if len(missing):
        with progress("Encoding queries", len(missing) if len(missing) > 2 else 0) as advance:
            for batch in encode_items(encoder, [items[i] for i in missing.tolist()]):
                vectors[missing[batch.indices]] = batch.vectors
                reasons |= {int(missing[i]): reason for i, reason in batch.failures.items()}
                advance(len(batch.indices) + len(batch.failures))
    return vectors, reasons
