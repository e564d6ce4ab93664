"""What groundlink derives from evidence: segments, bundles, features and runs."""

import pyarrow as pa

from groundlink.store.schema.table import INTEGER, REAL, TEXT, TIME, Table, Ties

TABLES = (
    Table(
        "segments",
        ("id",),
        {
            "id": TEXT,
            "asset": TEXT,
            "sha256": TEXT,  # A segment lapses when its recording is replaced.
            "part": TEXT,
            "start_s": REAL,
            "end_s": REAL,
            "score": REAL,  # Against the event's queries; null where none were scored.
            "basis": TEXT,  # What the recording's segments were chosen from.
        },
        Ties(assets=("asset",), contents=("sha256",)),
    ),
    Table(
        "bundles",
        ("id",),
        {
            "id": TEXT,
            "anchor": TEXT,  # The observation that the bundle is built around.
            "event": TEXT,
            "split": TEXT,
            "scene": TEXT,
            "photo": TEXT,
            "segment": TEXT,
            "post": TEXT,  # The asset whose text the bundle takes.
            "origin": TEXT,  # "composed" or "imported".
            "seed": INTEGER,
        },
        Ties(assets=("anchor",)),  # It outlives its other members: the view masks those that left.
    ),
    Table(
        "split_rule",
        ("name",),
        {"name": TEXT, "by": TEXT, "cell_km": REAL, "hold_out": pa.list_(TEXT)},
        Ties(),
    ),
    Table(
        "spaces",
        ("space", "modality"),
        {
            "space": TEXT,
            "modality": TEXT,
            "encoder": TEXT,
            "model": TEXT,
            "revision": TEXT,
            "dim": INTEGER,
        },
        Ties(),
    ),
    Table(
        "features",
        ("content", "part", "space", "precision"),
        {
            "content": TEXT,
            "part": TEXT,
            "space": TEXT,
            "precision": TEXT,
            "vector": pa.list_(pa.float32()),
        },
        Ties(contents=("content",)),
    ),
    Table(
        "runs",
        ("id",),
        {
            "id": TEXT,
            "task": TEXT,
            "method": TEXT,
            "setting": TEXT,
            "snapshot": INTEGER,  # The one that training read.
            "seed": INTEGER,
            "examples": INTEGER,
            "settings": TEXT,  # JSON, as are the next two.
            "spaces": TEXT,
            "validation": TEXT,
            "classes": pa.list_(TEXT),
            "weights": TEXT,  # The SHA-256 of a safetensors object.
            "created_at": TIME,
            "assets": pa.list_(TEXT),  # All that it was fitted to or selected on.
        },
        Ties(objects=("weights",), fitted_to=("assets",)),
    ),
)

# Each member once, with the bundles that use it. Scenes and segments serve many, so this is the
# form to join other things to.
_MEMBERS = """
    select modality, member, coalesce(s.asset, member) as asset, used_by
    from (
        select modality, member, list(bundle) as used_by from (
            select id as bundle, unnest([
                {'modality': 'satellite', 'member': scene},
                {'modality': 'photo', 'member': photo},
                {'modality': 'audio', 'member': case when has_audio then segment end},
                {'modality': 'video', 'member': case when has_video then segment end},
                {'modality': 'text', 'member': post}
            ], recursive := true)
            from bundle_parts
        ) where member is not null group by all
    )
    left join _segments s on s.id = member and modality in ('audio', 'video')
"""

VIEWS = {
    "segments": """
        select s.id, s.asset, a.event, a.split, s.start_s, s.end_s, a.has_audio, a.has_video,
               s.score, s.basis, s.sha256, s.part
        from _segments s join assets a on a.id = s.asset and a.sha256 = s.sha256
    """,
    # The units that are bundled and ranked: a recording stands here as its segments.
    "observations": """
        select id, id as asset, kind, event, split from assets
        where kind not in ('video', 'audio')
        union all
        select id, asset, 'segment', event, split from segments
    """,
    # Everything that can be encoded, with its key in the feature cache.
    "inputs": """
        select id, id as asset, kind as modality,
               case kind when 'satellite' then 'post' else 'photo' end as role,
               sha256 as content, part
        from _assets where kind in ('satellite', 'photo')
        union all
        select id, id, 'satellite', 'pre', pre_sha256, pre_part
        from _assets where pre_sha256 is not null
        union all
        select id, id, 'text', 'text', text_sha256, '' from _assets where text_sha256 is not null
        union all
        select id, asset, 'audio', 'audio', sha256, part from segments where has_audio
        union all
        select id, asset, 'video', 'video', sha256, part from segments where has_video
    """,
    "features": """
        select i.id, i.asset, i.modality, i.role, s.encoder, s.revision, f.space, f.precision,
               s.dim, i.content, i.part, f.vector
        from inputs i join _features f using (content, part)
        join _spaces s using (space, modality)
    """,
    # Members are matched on event and split at every read, so that an asset which has moved
    # since the bundle was composed can never carry data from one split into another.
    "bundle_parts": """
        with joined as (
            select b.id, b.event, b.split, b.anchor, o.asset, b.origin, b.seed,
                   s.id as scene, p.id as photo, g.id as segment, t.id as post,
                   case when b.scene is null then 'no scene was bundled'
                        when s.id is null then 'the scene has left' end as no_satellite,
                   case when b.photo is null then 'no photo was bundled'
                        when p.id is null then 'the photo has left' end as no_photo,
                   case when b.segment is null then 'no segment was bundled'
                        when g.id is null then 'the segment has left' end as no_segment,
                   coalesce(no_segment, case when not g.has_audio
                        then 'the recording has no sound' end) as no_audio,
                   coalesce(no_segment, case when not g.has_video
                        then 'the recording has no picture' end) as no_video,
                   case when t.id is null then 'no text came with it' end as no_text
            from _bundles b
            join observations o on o.id = b.anchor
                and (o.event, o.split) is not distinct from (b.event, b.split)
            left join assets s on s.id = b.scene and s.kind = 'satellite'
                and (s.event, s.split) is not distinct from (b.event, b.split)
            left join assets p on p.id = b.photo and p.kind = 'photo'
                and (p.event, p.split) is not distinct from (b.event, b.split)
            left join segments g on g.id = b.segment
                and (g.event, g.split) is not distinct from (b.event, b.split)
            left join assets t on t.id = b.post and t.text_sha256 is not null
                and (t.event, t.split) is not distinct from (b.event, b.split)
        )
        select j.id, event, split, anchor, j.asset, scene, photo, segment, post,
               no_satellite is null as has_satellite, no_photo is null as has_photo,
               no_audio is null as has_audio, no_video is null as has_video,
               no_text is null as has_text,
               no_satellite, no_photo, no_audio, no_video, no_text, origin, seed
        from joined j
    """,
    # Working out the labels costs as much as the rest, so search reads `bundle_parts`.
    "bundles": """
        with usable as materialized (select asset, task, label from usable_labels)
        select b.* exclude (origin, seed), y.label as type, v.label as severity,
               y.label is not null as type_eligible, v.label is not null as severity_eligible,
               origin, seed
        from bundle_parts b
        left join usable y on y.asset = b.asset and y.task = 'type'
        left join usable v on v.asset = b.asset and v.task = 'severity'
    """,
    "bundle_members": f"""
        select unnest(used_by) as bundle, modality, member, asset, len(used_by) as uses
        from ({_MEMBERS})
    """,
    "split_rule": "select * exclude (name) from _split_rule",
    "spaces": "select * from _spaces",
    "runs": "select * exclude (assets) from _runs",
    "run_assets": "select id as run, unnest(assets) as asset from _runs",
    "provenance": f"""
        with usable as materialized (from usable_labels),
        encoded as materialized (select id, modality, encoder, revision from features),
        -- An ordered aggregate is slow, so it is left to the members that need one.
        least as materialized (
            select id, modality, min(encoder) as encoder, min(revision) as revision,
                   min(encoder) != max(encoder) or min(revision) != max(revision) as several
            from encoded group by all
        ),
        encoders as (
            select id, modality, encoder, revision from least where several is not true
            union all
            select id, modality, string_agg(encoder, ', ' order by encoder, revision),
                   string_agg(revision, ', ' order by encoder, revision)
            from (
                select distinct * from encoded
                semi join (from least where several) using (id, modality)
            ) group by all
        )
        select unnest(m.used_by) as bundle, m.modality, m.member, m.asset,
               len(m.used_by) as uses, a.event, a.split, a.kind,
               a.source, a.source_group, a.licence, a.path, a.sha256, a.captured_at,
               a.ingested_at, y.label as type, v.label as severity,
               coalesce(v.route, y.route) as label_route,
               y.route as type_route, y.labelled_by as type_by, y.labelled_at as type_at,
               v.route as severity_route, v.labelled_by as severity_by,
               v.labelled_at as severity_at, f.encoder, f.revision
        from ({_MEMBERS}) m
        join assets a on a.id = m.asset
        left join usable y on y.asset = m.asset and y.task = 'type'
        left join usable v on v.asset = m.asset and v.task = 'severity'
        left join encoders f on f.id = m.member and f.modality = m.modality
    """,
}
