"""What waits for a reviewer, in the order in which it matters."""

import pyarrow as pa

from groundlink.labels.review import SECOND_OPINION, STATES
from groundlink.store.snapshot import Snapshot

# For each queue: why an asset is in it, or null if it is not; and the order.
_QUEUES = {
    "due": (
        """
        case when s.asset in (
                 select asset from audit_items where task = $1 and sampled and agreed is null
             ) then 'audit sample'
             when s.asset in (select asset from disputed) then 'disputed'
             when a.split in ('val', 'test') and s.route != 'human'
                 then if(a.split = 'val', 'validation', 'test') end
        """,
        "why != 'audit sample', why != 'disputed', route != 'model-labelled', confidence",
    ),
    "doubts": (
        "case when s.route != 'human' and d.score is not null then 'doubt' end",
        "doubt desc",
    ),
    "unusable": (
        "if(s.route = 'model-labelled', nullif(s.status, 'audit passed'), null)",
        "confidence",
    ),
    "all": ("if(s.route is null, 'unlabelled', 'any')", "route is not distinct from 'human'"),
}
QUEUES = tuple(_QUEUES)

_NO_DOUBTS = pa.schema({"asset": pa.string(), "score": pa.float64(), "suggested": pa.string()})
_QUEUE = f"""
    with disputed as (
        select asset from reviews f join reviews o using (asset, task, sha256)
        where task = $1 and f.final and not f.lapsed and o.held and o.number > f.number
            and o.verdict = '{SECOND_OPINION}' and o.label is distinct from f.label
    ), items as (
        select s.asset, $1 as task, a.kind, a.event, a.split, {{why}} as why,
               s.label, s.route, s.status, s.confidence, d.score as doubt, d.suggested,
               p.label as proposed, p.reason as proposal_note, a.path, a.text, s.version
        from ({STATES}) s join assets a on a.id = s.asset
        left join doubts d on d.asset = s.asset
        left join (select * from proposals where task = $1) p on p.asset = s.asset
    ), waiting as materialized (from items where why is not null and {{chosen}})
    select *, (select count(*) from waiting) as total
    from (from waiting order by {{order}}, asset limit $2) order by {{order}}, asset
"""


def read_queue(
    snapshot: Snapshot,
    task: str,
    queue: str,
    chosen: pa.Array | None = None,
    doubts: pa.Table | None = None,
    limit: int | None = None,
) -> tuple[pa.Table, int]:
    """The first of the `chosen` assets that are in a queue, and how many there are in all.

    The queue of "doubts" needs their scores.
    """
    why, order = _QUEUES[queue]
    tables = {"doubts": _NO_DOUBTS.empty_table() if doubts is None else doubts}
    if chosen is not None:
        tables["chosen"] = pa.table({"id": chosen})
    among = "true" if chosen is None else "asset in (select id from chosen)"
    sql = _QUEUE.format(why=why, chosen=among, order=order)
    items = snapshot.query(sql, [task, limit], **tables)
    return items.drop_columns("total"), items["total"][0].as_py() if len(items) else 0
