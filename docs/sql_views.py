"""Prints sql-views.md from the schema. `make docs` runs it."""

import tempfile
from pathlib import Path

import groundlink as gl
from groundlink.store.schema import VIEWS

_OPENING = """\
# Columns of the SQL views

`make docs` writes this page from the schema. [SQL](sql.md) says what the columns mean, and has
worked queries. In your store, `assets` also has your manifests' other columns."""


def page() -> str:
    sections = [_OPENING]
    with tempfile.TemporaryDirectory() as folder:
        store = gl.open(Path(folder) / "store")
        store.add_event("any", hazard="flood")  # The first write makes the store.
        for view in sorted(VIEWS):
            by_type: dict[str, list[str]] = {}
            for column in store.sql(f"describe {view}").to_pylist():
                by_type.setdefault(column["column_type"], []).append(f"`{column['column_name']}`")
            rows = "".join(
                f"\n| `{kind}` | {', '.join(names)} |" for kind, names in by_type.items()
            )
            sections.append(f"## [`{view}`](sql.md#{view})\n\n| Type | Columns |\n|---|---|{rows}")
    return "\n\n".join(sections) + "\n"


if __name__ == "__main__":
    print(page(), end="")
