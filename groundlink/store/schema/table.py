"""How a table is declared."""

from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa

TEXT = pa.string()
INTEGER = pa.int64()
REAL = pa.float64()
FLAG = pa.bool_()
TIME = pa.timestamp("us", tz="UTC")

# A row belongs to the snapshots from `added` up to, but not including, `ended`.
# A withdrawn row belongs to none.
HISTORY_COLUMNS = {"added": INTEGER, "ended": INTEGER, "withdrawn": FLAG}


@dataclass(frozen=True)
class Ties:
    """The columns that tie a row to evidence. `Ties()` says that none does.

    Withdrawal, purging and reads by the capture clock follow these, and nothing else.
    """

    # Ids of assets or segments. The row goes when one of them does.
    assets: tuple[str, ...] = ()
    # Hashes of the files, and of the texts, that the row holds on its asset's behalf.
    objects: tuple[str, ...] = ()
    texts: tuple[str, ...] = ()
    # Hashes of the files or texts that the row was computed from. It goes with their last holder.
    contents: tuple[str, ...] = ()
    # Lists of the assets that a model was fitted to. The row outlives them, and is reported.
    fitted_to: tuple[str, ...] = ()

    @property
    def held(self) -> tuple[str, ...]:
        return (*self.objects, *self.texts)


@dataclass(frozen=True)
class Table:
    """No two rows of one snapshot share a `key`, whose columns are never null.

    A column may be added later: older stores read it as null, and gain it at their next write.
    Every table needs `ties`: a store with one that has none refuses to withdraw.
    """

    name: str
    key: tuple[str, ...]
    columns: dict[str, pa.DataType]
    ties: Ties | None = None

    @cached_property
    def schema(self) -> pa.Schema:
        """What a writer gives."""
        return pa.schema(self.columns)

    @cached_property
    def stored_schema(self) -> pa.Schema:
        return pa.schema(self.columns | HISTORY_COLUMNS)

    def as_stored(self, rows: pa.Table, added: int) -> pa.Table:
        """Live rows, with nulls in the columns that they leave out."""
        history = {"added": added, "ended": None, "withdrawn": False}
        columns = [
            rows[field.name].cast(field.type)
            if field.name in self.columns and field.name in rows.column_names
            else pa.repeat(pa.scalar(history.get(field.name), field.type), len(rows))
            for field in self.stored_schema
        ]
        return pa.table(columns, schema=self.stored_schema)

    def missing_from(self, stored: pa.Schema) -> pa.Schema:
        """The columns that were declared after a store's table was made."""
        return pa.schema([field for field in self.schema if field.name not in stored.names])
