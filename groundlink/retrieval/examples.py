"""The assigned evidence from which the link ranker knows each event."""

from collections.abc import Collection, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from groundlink.core.features import Features, Spaces
from groundlink.core.records import Split
from groundlink.fusion.link_head import Examples
from groundlink.retrieval.views import read_textures, views_of
from groundlink.store.snapshot import Snapshot
from groundlink.store.tables import any_among
from groundlink.store.vectors import ALONE, read_features

# Of each event and kind. More would slow the first search and move the prototypes little.
_MOST_EXAMPLES, _LEAST_EXAMPLES = 200, 20
_EXAMPLES_IN_ALL = 8000  # Of each kind, shared between the events.

# `reading` differs wherever the row may have, so equal readings give equal examples.
_ELIGIBLE = f"""
    select o.*, coalesce(a.source_group, a.parent, a.id) as source_group,
           md5_number_lower(o.id)::ubigint as draw,
           md5_number_lower(o.event || '|' || o.kind)::ubigint as cohort,
           md5_number_lower(o.id || '|' || $1)::ubigint as reading
    from ({ALONE}) o join _assets a on a.id = o.asset
    where o.event is not null
      and o.id in (select id from inputs semi join _features using (content, part))
"""


def _sample_of(rows: str) -> str:
    return f"""
        with eligible as materialized ({rows}),
        firsts as (
            select unnest(arg_min(id, md5(id), {_MOST_EXAMPLES})) as id
            from eligible group by cohort
        )
        from eligible semi join firsts using (id)
        qualify row_number() over (partition by cohort order by md5(id)) <= greatest(
            {_LEAST_EXAMPLES}, {_EXAMPLES_IN_ALL} / (select count(distinct event) from eligible)
        )
        order by md5(id)
    """


def choose_examples(snapshot: Snapshot, splits: Sequence[Split] | None = None) -> pa.Table:
    """A fixed sample of the encoded observations that have an event, from `splits` if given."""
    rows = f"{_ELIGIBLE} and ($2::text[] is null or o.split in $2::text[])"
    return snapshot.query(_sample_of(rows), [snapshot.identity, splits and list(splits)])


def renew_examples(
    snapshot: Snapshot, chosen: pa.Table, changed: Collection[str], around: Snapshot
) -> pa.Table:
    """What `choose_examples` gives, from what it gave before the `changed` ids did.

    `around` is the snapshot narrowed to those.
    """
    now = around.query(_ELIGIBLE, [snapshot.identity])
    now, touched = now.filter(any_among(now, ["id"], changed)), any_among(chosen, ["id"], changed)
    left = chosen.filter(touched).join(now, ["draw", "cohort"], join_type="left anti")
    if len(left):  # Its successor may be any of the store's observations.
        return choose_examples(snapshot)
    kept = chosen.filter(pc.invert(touched))
    return around.query(_sample_of("from kept union all from renewed"), kept=kept, renewed=now)


def examples_of(
    chosen: pa.Table, features: Features, textures: Features | None, spaces: Spaces
) -> Examples:
    events, sources = (chosen[name].to_numpy().astype(str) for name in ("event", "source_group"))
    return Examples(views_of(features, textures, spaces), events, sources)


def read_examples(snapshot: Snapshot, chosen: pa.Table, spaces: Spaces) -> Examples:
    features, textures = read_features(snapshot, chosen, spaces), read_textures(snapshot, chosen)
    return examples_of(chosen, features, textures, spaces)
