"""A data sheet: what a snapshot holds, where it came from, and under which licences."""

import json
import re
from pathlib import Path
from typing import Any

from groundlink.api.base import StrPath
from groundlink.api.files import format_of, plain
from groundlink.core.drafts import replacing
from groundlink.store.snapshot import Snapshot

_BY_SPLIT = """
    count(*) filter (split = 'train') as train, count(*) filter (split = 'val') as val,
    count(*) filter (split = 'test') as test, count(*) filter (split is null) as no_split
"""
_SECTIONS = {
    "evidence": f"""
        select kind, count(*) as assets, {_BY_SPLIT}, count(text) as with_text,
               count(lon) as with_place, count(captured_at) as with_time
        from assets group by all order by all
    """,
    "events": f"""
        select event, hazard, count(*) as assets, {_BY_SPLIT},
               min(captured_at) as first_captured, max(captured_at) as last_captured
        from assets left join events using (event) group by all order by all
    """,
    "sources": "select source, licence, count(*) as assets from assets group by all order by all",
    "labels": f"""
        select task, label, route, count(*) as assets, {_BY_SPLIT}
        from usable_labels l join assets a on a.id = l.asset group by all order by all
    """,
    "splits": f"""
        select split_route as decided_by, {_BY_SPLIT} from assets group by all order by all
    """,
    "bundles": f"select origin, {_BY_SPLIT} from bundles group by all order by all",
    "features": """
        select modality, encoder, revision, precision, count(*) as vectors
        from features group by all order by all
    """,
    "runs": "select id, task, method, setting, snapshot, examples from runs order by created_at",
}


def write_datasheet(snapshot: Snapshot, out: StrPath) -> int:
    """Markdown or JSON. Returns the number of rows in its tables."""
    format = format_of(out, ("md", "json"))
    sections = {name: plain(snapshot.query(sql)) for name, sql in _SECTIONS.items()}
    if format == "json":
        text = json.dumps({"snapshot": snapshot.number, **sections}, indent=1)
    else:
        title = (
            f"# Data sheet: {_cell(Path(snapshot.folder.address).name)}, snapshot {snapshot.number}"
        )
        tables = (f"## {name.title()}\n\n{_table(rows)}" for name, rows in sections.items())
        text = "\n\n".join([title, *tables])
    with replacing(out) as draft:
        draft.write_text(text + "\n", "utf-8")
    return sum(map(len, sections.values()))


def _table(rows: list[dict[str, Any]]) -> str:
    if not rows:
        return "None."
    lines = [[name.replace("_", " ") for name in rows[0]], ["---"] * len(rows[0])]
    lines += [[_cell(value) for value in row.values()] for row in rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _cell(value: Any) -> str:
    if value is None:
        return "*not stated*"
    return re.sub(r"([\\`*_\[\]<>|&~])", r"\\\1", " ".join(str(value).split()))
