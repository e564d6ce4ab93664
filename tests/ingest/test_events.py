from datetime import UTC, datetime

import pytest

from groundlink.core.errors import UsageError
from groundlink.ingest.events import (
    add_event,
    alias_event,
    assign,
    event_history,
    merge_events,
    stated_facts,
)
from groundlink.ingest.pipeline import ingest
from tests.ingest.helpers import counts, write

FEED = """<?xml version="1.0"?>
<rss xmlns:geo="http://www.w3.org/2003/01/geo/wgs84_pos#" xmlns:gdacs="http://www.gdacs.org">
<channel><item><guid>TC17</guid><gdacs:eventtype>TC</gdacs:eventtype>
<gdacs:eventname> NOVA-24</gdacs:eventname>
<gdacs:fromdate>Thu, 14 Mar 2024 06:00:00 GMT</gdacs:fromdate>
<geo:Point><geo:lat>-19</geo:lat><geo:long>179.5</geo:long></geo:Point>
<gdacs:bbox>0 8 -23 -15</gdacs:bbox></item>
<item><guid>EQ1</guid><gdacs:fromdate>never</gdacs:fromdate></item></channel></rss>"""
STATE = "select id, event, split from assets order by id"


def split_all(store, split):
    with store.commit("bundle") as commit:
        rows = commit.base.read("assets", where="split is null").to_pylist()
        commit.put("assets", [row | {"split": split, "split_route": "splitter"} for row in rows])


def test_spellings_are_one_event_but_numbers_stay_apart(store, drive, sql):
    names = ["Türkiye Quake", "turkiye_quake", "TURKIYEQUAKE", "f-1-12", "f-11-2"]
    ingest(store, [write(drive / "m.csv", "event,text", *(f"{name},x" for name in names))])
    assert sql("select event, count(*) from assets group by all order by all") == [
        ("Türkiye Quake", 3),
        ("f-1-12", 1),
        ("f-11-2", 1),
    ]


def test_an_ambiguous_name_is_reported_with_its_candidates(store, drive):
    write(drive / "events.csv", "event,hazard,aliases", "h17,flood,Harvey;Texas", "h81,tc,Harvey")
    report = ingest(store, [write(drive / "m.csv", "event,text", "harvey,x", "texas,y")])
    assert counts(report) == (1, 0, 0, 1) and "h17, h81" in report.failed[0].reason
    with pytest.raises(UsageError, match="h17, h81"):
        ingest(store, [drive], event="Harvey")


def test_an_alias_that_is_already_an_event_is_pointed_out(store, drive):
    add_event(store, stated_facts("harvey"))
    table = write(drive / "events.csv", "event,hazard,aliases", "h17,flood,Harvey", "Total,,")
    reasons = [skipped.reason for skipped in ingest(store, [table]).skipped]
    assert "totals" in reasons[0] and "Merge them" in reasons[1]


def test_a_rerun_undoes_no_decision_but_the_source_can_overrule(store, drive, sql):
    def run(*rows):
        ingest(store, [write(drive / "m.csv", "id,event,split,text", *rows)])

    run("a,one,,x", "b,,,x", "c,two,,x", "d,two,,x")
    assign(store, ["a", "b"], "two")
    assign(store, ["d"], None)
    split_all(store, "test")
    run("a,One,,edited", "b,,,edited", "c,two,,edited", "d,two,,edited")
    assert sql(STATE) == [*((id, "two", "test") for id in "abc"), ("d", None, None)]
    run("a,three,,x", "b,,train,x", "c,,,x")
    assert sql(STATE)[:3] == [("a", "three", None), ("b", "two", "train"), ("c", None, None)]


def test_the_event_option_fills_blanks_and_lasts(store, drive, sql):
    manifest = write(drive / "m.csv", "id,event,text", "a,one,x", "b,,y")
    ingest(store, [manifest])
    assert counts(ingest(store, [manifest], event="two")) == (0, 1, 1, 0)
    assert counts(ingest(store, [manifest])) == (0, 0, 2, 0)
    assert sql(STATE) == [("a", "one", None), ("b", "two", None)]


def test_a_merge_and_an_edit_survive_a_rerun(store, drive, sql):
    write(drive / "events.csv", "event,hazard,lon,lat", "one,flood,,", "two,fire,5,6")
    manifest = write(drive / "m.csv", "id,event,split,text", "a,one,,x", "b,two,,y", "c,two,val,z")
    ingest(store, [manifest])
    split_all(store, "test")
    assert merge_events(store, ["TWO"], into="one") == 2
    add_event(store, stated_facts("one", "tsunami", end="2024-03-01"))
    alias_event(store, "two", ["The Wave"])
    latest = store.snapshot().number
    assert ingest(store, [manifest]).snapshot == latest
    assert sql(STATE) == [("a", "one", "test"), ("b", "one", None), ("c", "one", "val")]
    assert sql("select event, hazard, aliases, lon, ends_at from events") == [
        ("one", "tsunami", ["two", "The Wave"], 5, datetime(2024, 3, 1, 23, 59, 59, tzinfo=UTC))
    ]
    assign(store, ["a"], None)
    history = event_history(store.snapshot(), "the wave").select(
        ["event", "change", "joined", "left"]
    )
    assert [tuple(row.values()) for row in history.to_pylist()] == [
        ("one", "added", 1, 0),
        ("two", "added", 2, 0),
        ("one", "edited", 2, 0),
        ("two", "merged", 0, 2),
        ("one", "edited", 0, 0),
        ("one", "edited", 0, 0),
        ("one", "evidence", 0, 1),
    ]


def test_mistakes_change_nothing(store, drive):
    ingest(store, [write(drive / "m.csv", "id,event,text", "a,flood-1,x", "b,fire,y")])
    latest = store.snapshot().number
    for mistake, cause in [
        (lambda: assign(store, ["a"], "flod-1"), "Did you mean flood-1"),
        (lambda: assign(store, ["a", "zz"], "fire"), "no asset 'zz'"),
        (lambda: alias_event(store, "fire", ["Flood 1"]), "Merge the two"),
        (
            lambda: add_event(store, stated_facts("x", start="2024-02-02", end="2024-01-01")),
            "before it starts",
        ),
        (lambda: add_event(store, stated_facts("x", lon=5)), "both or neither"),
    ]:
        with pytest.raises(UsageError, match=cause):
            mistake()
    assert store.snapshot().number == latest


def test_a_feed_registers_events_and_place_and_time_only_propose(store, drive, sql):
    report = ingest(store, [write(drive / "rss.xml", FEED)])
    assert report.events == ["TC17"] and "item 2" in report.failed[0].source
    assert sql("select name, hazard, radius_km from events") == [
        ("NOVA-24", "tropical_cyclone", 445)
    ]
    rows = [
        "both,x,-179.5,-19,2024-03-20",
        "place,x,179,-18,",
        "time,x,,,2024-03-14",
        "far,x,10,10,2024-03-15",
        "early,x,179,-18,2024-02-01",
        "bare,x,,,",
    ]
    ingest(store, [write(drive / "m.csv", "id,text,lon,lat,captured_at", *rows)])
    assert sql("select asset, basis, round(distance_km) from event_proposals order by 1") == [
        ("both", "place and time", 105),
        ("place", "place", 123),
        ("time", "time", None),
    ]
    assert sql("select count(event) from assets") == [(0,)]


def test_doubtful_rows_of_an_event_table_fail_alone(store, drive, sql):
    rows = ("a,flood,10", "A,wildfire,10", "b,flood,1.250", "a,flood,10")
    failed = ingest(store, [write(drive / "events.csv", "event,hazard,radius_km", *rows)]).failed
    assert ["earlier row" in failed[0].reason, "thousands" in failed[1].reason] == [True, True]
    assert sql("select event, hazard from events") == [("a", "flood")]
