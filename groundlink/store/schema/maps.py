"""What models made of scenes: damage maps with their buildings, change maps and registrations."""

import pyarrow as pa

from groundlink.store.schema.table import INTEGER, REAL, TEXT, TIME, Table, Ties

_MADE_FROM = ("post_sha256", "pre_sha256")

TABLES = (
    Table(
        "maps",
        ("id",),
        {
            "id": TEXT,
            "kind": TEXT,  # "damage", "change" or "match".
            "asset": TEXT,  # A scene's id, which is the `parent` of its windows.
            "run": TEXT,
            "runs": pa.list_(TEXT),  # All of an ensemble. `run` is the first.
            "method": TEXT,
            "trained_on": pa.list_(TEXT),  # Events.
            "cautions": pa.list_(TEXT),  # Reasons to doubt it.
            "buildings": INTEGER,
            "width": INTEGER,
            "height": INTEGER,
            "lon": REAL,
            "lat": REAL,
            "footprint": TEXT,  # Of the pixels that hold data, as WKT in longitude and latitude.
            "legend": TEXT,  # JSON, as are the next three.
            "settings": TEXT,
            "scores": TEXT,
            "models": TEXT,
            "sha256": TEXT,  # A Cloud Optimized GeoTIFF, which is always an object.
            "post_sha256": TEXT,  # A map lapses when either image is replaced.
            "pre_sha256": TEXT,
            "created_at": TIME,
        },
        Ties(assets=("asset",), objects=("sha256",), contents=_MADE_FROM),
    ),
    Table(
        "buildings",
        ("map", "building"),
        {
            "map": TEXT,
            "building": INTEGER,
            "scene": TEXT,
            "asset": TEXT,  # The scene's window in which it stands, if that window was kept.
            "class": TEXT,
            "severity": TEXT,
            "confidence": REAL,
            "area_m2": REAL,
            "lon": REAL,
            "lat": REAL,
            "x": REAL,  # In the map's pixels.
            "y": REAL,
            "footprint": TEXT,
            "post_sha256": TEXT,
            "pre_sha256": TEXT,
        },
        Ties(assets=("scene", "asset"), contents=_MADE_FROM),
    ),
)

VIEWS = {
    "maps": """
        with scenes as (
            select coalesce(parent, id) as asset, any_value(sha256) as post_sha256,
                   max(pre_sha256) as pre_sha256,
                   case when count(distinct event) = 1 then max(event) end as event
            from _assets where kind = 'satellite' group by 1
        )
        select m.id, m.kind, m.asset, s.event,
               row_number() over (
                   partition by m.asset, m.kind order by m.created_at desc, m.id
               ) = 1 as latest,
               m.* exclude (id, kind, asset, post_sha256, pre_sha256)
        from _maps m join scenes s on s.asset = m.asset and s.post_sha256 = m.post_sha256
            and s.pre_sha256 is not distinct from m.pre_sha256
    """,
    "buildings": """
        select b.map, b.building, m.run, m.latest, coalesce(a.event, m.event) as event,
               b.* exclude (map, building, post_sha256, pre_sha256)
        from _buildings b join maps m on m.id = b.map left join _assets a on a.id = b.asset
    """,
    # The worst level that a quarter of a group's buildings reach, as for xBD's own labels.
    "model_severity": """
        with counted as (
            select asset, event, map, run, count(*) as graded,
                   count(*) filter (severity = '1') as moderate,
                   count(*) filter (severity = '2') as severe
            from buildings where latest and asset is not null and severity is not null
            group by all
        )
        select asset, event,
               case when 4 * severe >= graded then '2'
                    when 4 * (severe + moderate) >= graded then '1' else '0' end as severity,
               'model-labelled' as route, graded, moderate, severe, map, run
        from counted
    """,
}
