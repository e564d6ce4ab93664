"""What each route ranks."""

import hashlib
from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from groundlink.core.features import Space, Spaces
from groundlink.core.records import MODALITY_OF, Role, Route, Setting
from groundlink.encoders.cache import space_of
from groundlink.encoders.models.texture import TEXTURE
from groundlink.retrieval.shelf import Arrays
from groundlink.store.snapshot import Snapshot, literal
from groundlink.store.vectors import ALONE, MEMBER_OF

_ROLES: dict[Route, tuple[Role, ...]] = {
    "a1": ("photo",),
    "a2": ("video", "audio"),
    "a3": ("photo", "video", "audio"),
    "text": ("text",),
    "scenes": ("post", "pre"),
}

_COLUMNS = "id, asset, kind, scene, photo, segment, post"
_MEMBERS: dict[Route, str] = {
    "a1": f"select {_COLUMNS} from alone where kind = 'photo'",
    # A segment with no text of its own takes that of its first bundle.
    "a2": """
        select o.id, o.asset, o.kind, scene, photo, o.segment,
               case when a.text_sha256 is null then b.post else o.post end as post,
               b.first_bundle, b.lending_bundle
        from alone o join _assets a on a.id = o.asset
        left join (
            select segment, arg_min(post, id) as post, min(id) as first_bundle,
                   min(id) filter (post is not null) as lending_bundle
            from bundle_parts group by segment
        ) b on b.segment = o.id
        where o.kind = 'segment'
    """,
    # What has not been bundled yet is a bundle of one, under the id that it will get.
    "a3": """
        with ground as materialized (
            select id, asset, scene, photo, segment, post from bundle_parts
            where has_photo or segment is not null
        )
        select id, asset, 'bundle' as kind, scene, photo, segment, post from ground
        union all
        select id, asset, 'bundle', scene, photo, segment, post from alone
        where kind in ('photo', 'segment')
          and id not in (select coalesce(photo, '') from ground)
          and id not in (select coalesce(segment, '') from ground)
    """,
    "text": """
        select id, id as asset, kind, null::text as scene, null::text as photo,
               null::text as segment, id as post
        from _assets where text_sha256 is not null
    """,
    "scenes": f"select {_COLUMNS} from alone where kind = 'satellite'",
}

# What `read_candidates` needs of an asset.
ASSET_COLUMNS = (
    *("id", "kind", "event", "split", "source_group", "parent", "path", "linked", "sha256", "part"),
    *("pre_sha256", "pre_part", "text", "text_sha256", "duration", "has_audio", "has_video"),
    *("captured_at", "lon", "lat"),
)


def roles_of(route: Route, setting: Setting) -> tuple[Role, ...]:
    with_text = setting == "siavt" and route in ("a1", "a2", "a3")
    return (*_ROLES[route], "text") if with_text else _ROLES[route]


def slots_of(route: Route, spaces: Spaces) -> dict[str, tuple[Role, Space]]:
    """The vectors that a route's candidates can have, by name."""
    roles = roles_of(route, "siavt")
    slots = {str(role): (role, spaces[MODALITY_OF[role]]) for role in roles}
    if route == "scenes":
        slots |= {f"{role}_texture": (role, space_of(TEXTURE)) for role in roles}
    return slots


def digests(texts: Iterable[str]) -> np.ndarray:
    """As DuckDB's `md5_number_lower`, which a search of an indexed store need not import."""
    halves = (hashlib.md5(text.encode(), usedforsecurity=False).digest()[8:] for text in texts)
    return np.frombuffer(b"".join(halves), "<u8")


def mixed(keys: Iterable[np.ndarray]) -> np.ndarray:
    """One key that stands for several, in their order."""
    first, *others = keys
    for key in others:
        first = first * np.uint64(0x9E3779B97F4A7C15) + key
    return first


class Sheet:
    """Candidates of one route, in the order of `draw`: a digest of the id, so as good as random.

    Each slot has a `_key`, the digest of its input or 0, and a flag `_encoded`. `ready` is false
    until something other than the candidate's text is encoded.
    """

    def __init__(self, columns: Arrays) -> None:
        self.columns = columns
        self._tables: dict[tuple[str, ...], pa.Table] = {}

    @classmethod
    def of(cls, rows: pa.Table) -> "Sheet":
        """Numbers and flags become NumPy arrays, with NaN for a missing number."""
        order, columns = np.argsort(rows["draw"].to_numpy(), kind="stable"), {}
        for name in rows.column_names:
            column, rows = rows[name], rows.drop_columns(name)  # Frees each as it is copied.
            if column.type in (pa.string(), pa.large_string()):
                columns[name] = column.cast(pa.large_string()).combine_chunks().take(order)
            else:
                columns[name] = column.to_numpy()[order]
        return cls(columns)

    def __len__(self) -> int:
        return len(self.columns["draw"])

    def table(self, rows: np.ndarray, names: Iterable[str] | None = None) -> pa.Table:
        if (key := tuple(names or self.columns)) not in self._tables:
            self._tables[key] = pa.table({name: self.columns[name] for name in key})
        return self._tables[key].take(rows)

    def keys(self, slot: str, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """0 where the slot has no vector."""
        return self.columns[f"{slot}_key"][rows] * self.columns[f"{slot}_encoded"][rows]

    def rows_with(self, draws: np.ndarray) -> np.ndarray:
        """Rising, if `draws` are."""
        own = self.columns["draw"]
        starts, ends = np.searchsorted(own, draws), np.searchsorted(own, draws, "right")
        return spans(starts, ends)


def spans(starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """The numbers from each start up to its end, in turn."""
    lengths = ends - starts
    return np.repeat(ends - lengths.cumsum(), lengths) + np.arange(lengths.sum())


def read_candidates(snapshot: Snapshot, route: Route, spaces: Spaces) -> pa.Table:
    """The rows of a `Sheet`, in no set order."""
    slots = slots_of(route, spaces)
    wanted = ", ".join(
        f"('{slot}', '{role}', {literal(space.id)})" for slot, (role, space) in slots.items()
    )
    joins = "".join(
        f" left join keyed {slot}_in on {slot}_in.draw = md5_number_lower(m.{MEMBER_OF[role]})"
        f" and {slot}_in.slot = '{slot}'"
        for slot, (role, _) in slots.items()
    )
    keys = ", ".join(
        f"coalesce({slot}_in.key, 0)::ubigint as {slot}_key, "
        f"coalesce({slot}_in.encoded, false) as {slot}_encoded"
        for slot in slots
    )
    ready = " or ".join(f"{role}_encoded" for role in _ROLES[route] if role != "pre")
    return snapshot.query(f"""
        with alone as ({ALONE}), members as ({_MEMBERS[route]}),
        wanted(slot, role, space) as (values {wanted}),
        cached as (
            select distinct slot, md5_number_lower(content || part) as key
            from _features join wanted using (space)
        ),
        keyed as materialized (
            select draw, slot, key, cached.key is not null as encoded
            from (
                select md5_number_lower(id) as draw, slot, md5_number_lower(content || part) as key
                from inputs join wanted using (role)
            ) left join cached using (slot, key)
        )
        select m.*, a.event, a.split, a.lon, a.lat, epoch_us(a.captured_at) / 1e6 as time,
               a.event is not null as filed, a.path, a.part, a.text, a.duration, a.sha256,
               coalesce(a.linked, false) as linked, r.id as recording, s.start_s, s.end_s,
               md5_number_lower(m.id)::ubigint as draw,
               coalesce(md5_number_lower(a.parent), 0)::ubigint as parent_key,
               {keys}, {ready} as ready
        from members m join assets a on a.id = m.asset
        left join _assets r on r.id = a.parent and r.kind in ('video', 'audio')
        left join _segments s on s.id = m.segment {joins}
    """)
