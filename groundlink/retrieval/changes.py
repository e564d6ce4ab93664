"""Which candidates differ between the snapshot that was indexed and another, earlier or later."""

from collections.abc import Collection, Mapping, Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from groundlink.core.features import Spaces
from groundlink.core.records import Route
from groundlink.retrieval.candidates import ASSET_COLUMNS, Sheet, digests, read_candidates
from groundlink.store.snapshot import Snapshot
from groundlink.store.tables import any_among, values_in

# Each route's sheets, with a mask of the rows that still stood in the indexed snapshot.
Standing = Mapping[Route, Sequence[tuple[Sheet, np.ndarray]]]

_MEMBERS = ("anchor", "photo", "segment", "post")
_MANY, _LARGE_SHARE = 100_000, 0.3  # Of a table's rows.


def between(*numbers: int) -> str:
    low, high = sorted(numbers)
    return f"(added > {low} and added <= {high}) or (ended > {low} and ended <= {high})"


def are_too_many(snapshot: Snapshot, indexed: int) -> bool:
    """Whether reading all of the candidates takes less than following the changes."""

    def is_overrun(table: str) -> bool:
        if (rows := snapshot.dataset(table)) is None or (size := rows.count_rows()) <= _MANY:
            return False
        changed = rows.count_rows(between(indexed, snapshot.number))
        return changed > max(_MANY, _LARGE_SHARE * size)

    return snapshot.reading(lambda: any(map(is_overrun, ("assets", "bundles", "features"))))


class Changes:
    """`ids` are those of all the candidates that came, went or may have changed.

    `encoded` are the keys of the inputs whose vectors did.
    """

    def __init__(
        self, snapshot: Snapshot, indexed: int, standing: Standing, encoded: np.ndarray
    ) -> None:
        self._snapshot, self._indexed, self._standing = snapshot, indexed, standing
        assets, segments = (
            self._changed("assets", ["id"]),
            self._changed("segments", ["id", "asset"]),
        )
        hidden, contents = self._withdrawn()
        touched = values_in(assets, ["id"]) | values_in(segments, ["id", "asset"]) | hidden
        touched |= values_in(self._versions("segments", "asset", touched, ["id"]), ["id"])
        # What has only just arrived is named by no bundle but those that have changed too.
        older = touched - self._arrived(assets)
        columns = ["id", *_MEMBERS]
        bundles = pa.concat_tables(
            [
                self._changed("bundles", columns),
                *(self._versions("bundles", member, older, columns) for member in _MEMBERS),
            ]
        )
        self._bundles = values_in(bundles, ["id"])
        self.ids = touched | values_in(bundles, ["id", "photo", "segment"])
        self.ids |= self._resting_on(np.append(encoded, digests([*contents, *older])))

    def _changed(self, table: str, columns: Sequence[str]) -> pa.Table:
        where = between(self._indexed, self._snapshot.number)
        return self._snapshot.history(table, columns, where=where)

    def _versions(
        self, table: str, column: str, values: Collection[str], columns: Sequence[str]
    ) -> pa.Table:
        return self._snapshot.history(table, columns, where="true", matching=(column, values))

    def _arrived(self, changed: pa.Table) -> set[str]:
        """An asset that was once removed, and has come back, is not new."""
        low, ids = min(self._indexed, self._snapshot.number), values_in(changed, ["id"])
        versions = self._versions("assets", "id", ids, ["id", "added"])
        return ids - values_in(versions.filter(pc.field("added") <= low), ["id"])

    def _withdrawn(self) -> tuple[set[str], set[str]]:
        """Withdrawing and reinstating flag rows in place, in every snapshot at once."""
        where = f"added > {self._indexed} or ended > {self._indexed}"
        columns = ["assets", "aliases", "barred", "contents"]
        rows = self._snapshot.history("withdrawals", columns, where=where)
        assets, aliases, barred, contents = (set(pc.list_flatten(c).to_pylist()) for c in rows)
        for column in ("sha256", "pre_sha256"):
            assets |= values_in(self._versions("assets", column, barred, ["id"]), ["id"])
        return assets | aliases, contents

    def _resting_on(self, keys: np.ndarray) -> set[str]:
        """The candidates that have one of these as an input, or were cut from it."""
        ids: set[str] = set()
        wanted = pa.array(keys)
        for sheets in self._standing.values() if len(keys) else ():
            for sheet, standing in sheets:
                for name in [name for name in sheet.columns if name.endswith("_key")]:
                    rows = pc.indices_nonzero(pc.is_in(sheet.columns[name], wanted)).to_numpy()
                    ids.update(sheet.columns["id"].take(rows[standing[rows]]).to_pylist())
        return ids

    @cached_property
    def draws(self) -> np.ndarray:
        return np.sort(digests(self.ids))

    def candidates(self, route: Route, spaces: Spaces) -> pa.Table:
        rows = read_candidates(self.surroundings, route, spaces)
        return rows.filter(any_among(rows, ["id"], self.ids))

    @cached_property
    def surroundings(self) -> Snapshot:
        """The snapshot, narrowed to the rows that decide what those candidates now are."""
        snapshot = self._snapshot
        first, unsettled = self._first_bundles()
        sought = ("id", self.ids | first), ("photo", self.ids), ("segment", unsettled)
        bundles = _distinct([snapshot.read("bundles", matching=matching) for matching in sought])
        ids = self.ids | values_in(bundles, [*_MEMBERS, "scene"])
        segments = snapshot.read("segments", matching=("id", ids))
        ids |= values_in(segments, ["asset"])
        assets = snapshot.read("assets", ASSET_COLUMNS, matching=("id", ids))
        parents = values_in(assets, ["parent"]) - ids
        assets = _distinct(
            [assets, snapshot.read("assets", ASSET_COLUMNS, matching=("id", parents))]
        )
        contents = values_in(assets, ["sha256", "pre_sha256", "text_sha256"])
        features = snapshot.read(
            "features", ["content", "part", "space"], matching=("content", contents)
        )
        return snapshot.narrowed(
            assets=assets, segments=segments, bundles=bundles, features=features
        )

    def _first_bundles(self) -> tuple[set[str], set[str]]:
        """A segment may be in thousands of bundles, and all that matters of them is the first, and
        the first with a text. This gives those, and the segments for which either has changed.
        """
        first: set[str] = set()
        unsettled: set[str] = set()
        for sheet, standing in self._standing["a2"]:
            rows = sheet.rows_with(self.draws)
            names = ("id", "first_bundle", "lending_bundle")
            for row in sheet.table(rows[standing[rows]], names).to_pylist():
                own = {row["first_bundle"], row["lending_bundle"]} - {None}
                first |= own
                if own & self._bundles:
                    unsettled.add(row["id"])
        return first, unsettled


def _distinct(tables: Sequence[pa.Table]) -> pa.Table:
    rows = pa.concat_tables(tables)
    return rows.take(pc.index_in(rows["id"].unique(), rows["id"]))
