import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

import groundlink as gl
from groundlink.retrieval import link
from tests.collection import EVENTS, draw_photo, draw_scene, write_manifest, write_scene
from tests.samples import write_photo, write_video
from tests.toy import ENCODERS


def hits(store, **query):
    (result,) = store.search(**query).results
    return result.hits


def add_unassigned(store, folder, **columns):
    """Two unassigned photos of each event, whose ids start with "new-" and their true event."""
    rows = [
        {
            "id": f"new-{event}-{i}",
            "path": write_photo(folder / f"{event}{i}.jpg", pixels=draw_photo(event, 60 + i)),
        }
        | {name: values[i] for name, values in columns.items()}
        for event in EVENTS
        for i in range(2)
    ]
    store.ingest(write_manifest(folder / "new.csv", rows))


@pytest.fixture(scope="module")
def unchanged(built_path, tmp_path_factory):
    """One warm store for the tests that only read."""
    return gl.open(shutil.copytree(built_path, tmp_path_factory.mktemp("read") / "store"))


@pytest.mark.parametrize("setting", ["siav", "siavt"])
@pytest.mark.parametrize("route", ["a1", "a2", "a3"])
def test_an_unseen_scene_finds_its_event(unchanged, tmp_path, route, setting):
    post, pre = write_scene(tmp_path, "river-flood", 99)
    (result,) = unchanged.search(post=post, pre=pre, route=route, setting=setting, k=4).results
    assert (result.event, result.abstained) == ("river-flood", False)
    assert [(hit.rank, hit.event) for hit in result.hits] == [
        (n, "river-flood") for n in (1, 2, 3, 4)
    ]
    assert "filed under river-flood" in result.hits[0].basis
    if route == "a2":
        assert (result.hits[0].start, round(result.hits[0].end)) == (0, 6)
    if route == "a3":
        assert result.hits[0].asset in result.hits[0].members


def test_new_evidence_is_never_silently_left_out(built, tmp_path):
    query = {"id": "town-quake-s0", "where": "event is null"}
    add_unassigned(built, tmp_path)
    found = built.search(**query)
    assert (found.unencoded, found.results[0].hits) == (6, [])
    built.encode(encoders=ENCODERS)
    for route in ("a1", "a3"):
        before = hits(built, route=route, **query)
        assert {hit.id for hit in before[:2]} == {"new-town-quake-0", "new-town-quake-1"}
        built.bundle(), built.index()
        assert hits(built, route=route, **query) == before


def test_an_index_is_only_a_cache(built, tmp_path):
    before = hits(built, id="hill-fire-s1", route="a3")
    shutil.rmtree(tmp_path / "store/cache")
    assert hits(gl.open(tmp_path / "store"), id="hill-fire-s1", route="a3") == before


def test_filters_give_exactly_the_rows_that_qualify(unchanged):
    three = "id in ('hill-fire-p1', 'river-flood-p2', 'town-quake-p3')"
    found = hits(unchanged, id="hill-fire-s0", where=three, k=1000)
    assert (len(found), found[0].id) == (3, "hill-fire-p1")
    assert hits(unchanged, id="hill-fire-s0", where="false") == []
    assert len(hits(unchanged, id="hill-fire-s0", k=1000)) == 36


def test_it_abstains_only_when_nothing_matches(unchanged):
    (result,) = unchanged.search(id="hill-fire-s0", where="event != 'hill-fire'").results
    assert result.abstained
    assert all("look-alike" in hit.basis for hit in result.hits)


def test_place_rules_out_and_filters(built, tmp_path):
    fire = EVENTS["hill-fire"]
    add_unassigned(built, tmp_path, lon=[fire.lon + 60, fire.lon], lat=[fire.lat, fire.lat])
    built.encode(encoders=ENCODERS)
    query = {"id": "hill-fire-s0", "where": "id like 'new-hill%'"}
    inside, far = hits(built, **query)
    assert inside.id == "new-hill-fire-1"
    assert inside.score > 0.5 > 0.01 > far.score
    near = hits(built, near=(fire.lon, fire.lat + 0.05), within_km=6, **query)
    assert [hit.id for hit in near] == [inside.id]


def test_a_batch_goes_on_past_a_bad_query(unchanged, tmp_path):
    rows = [{"id": "gone", "path": "gone.jpg", "pre_path": ""}]
    for event in EVENTS:
        post, pre = write_scene(tmp_path, event, 99)
        rows.append({"id": event, "path": post.name, "pre_path": pre.name})
    found = unchanged.search(queries=write_manifest(tmp_path / "q.csv", rows))
    assert [(r.query, r.event) for r in found.results] == [(event, event) for event in EVENTS]
    assert ["gone.jpg" in failure.source for failure in found.failed] == [True]


def test_a_photo_finds_scenes_and_is_no_answer_to_itself(unchanged, tmp_path):
    photo = write_photo(tmp_path / "p.jpg", pixels=draw_photo("town-quake", 77))
    assert {(h.kind, h.event) for h in hits(unchanged, photo=photo, k=8)} == {
        ("satellite", "town-quake")
    }
    found = hits(unchanged, id="town-quake-p0", route="a1", k=100)
    assert len(found) == 35
    assert "town-quake-p0" not in {hit.id for hit in found}


def test_words_find_texts(unchanged):
    assert hits(unchanged, text="flames and smoke.", route="text")[0].event == "hill-fire"
    with pytest.raises(gl.UsageError, match="cannot read words"):
        unchanged.search(text="flames")


def test_a_shortlist_gives_the_same_best_hits_as_scoring_everything(built, tmp_path, monkeypatch):
    add_unassigned(built, tmp_path)
    built.encode(encoders=ENCODERS)
    query = {"id": "river-flood-s0", "where": "event is distinct from 'river-flood'", "k": 2}
    exact = [hit.id for hit in hits(built, **query)]
    monkeypatch.setattr(link, "_SHORTLIST", 2)
    assert [hit.id for hit in hits(built, **query)] == exact


def test_the_paper_ranker_ranks_by_cosine(built):
    built.train("type", config={"width": 16, "epochs": 2})
    query = {"id": "hill-fire-s0", "ranker": "paper", "route": "a2", "k": 50}
    before = hits(built, **query)
    assert len(before) == 12
    assert all(-1.001 <= hit.score <= 1.001 for hit in before)
    assert built.index().indexed > 0
    assert hits(built, **query) == before


def test_a_store_with_nothing_to_rank_gives_no_hits(tmp_path):
    post, _ = write_scene(tmp_path / "in", "hill-fire", 0)
    store = gl.open(tmp_path / "store")
    store.build(tmp_path / "in", encoders=ENCODERS)
    assert [hits(store, post=post, route=route) for route in ("a1", "a2", "a3")] == [[], [], []]


def ingest_photos(store, folder, pictures, **columns):
    """`pictures` are pixels by id, and each column holds a value for each."""
    rows = [
        {"id": id_, "path": write_photo(folder / f"{id_}.jpg", pixels=pixels)}
        | {name: values[i] for name, values in columns.items()}
        for i, (id_, pixels) in enumerate(pictures.items())
    ]
    store.ingest(write_manifest(folder / "planted.csv", rows))
    store.encode(encoders=ENCODERS)


@pytest.mark.parametrize("event", ["river-flood", ""])
def test_within_an_event_the_nearest_comes_first(built, tmp_path, event):
    flood, offsets = EVENTS["river-flood"], [0.3, 0.002, 0.1, 0.02]
    pictures = {f"at-{i}": draw_photo("river-flood", 70 + i) for i in range(4)}
    lats = [flood.lat + offset for offset in offsets]
    ingest_photos(built, tmp_path, pictures, event=[event] * 4, lon=[flood.lon] * 4, lat=lats)
    pixels = draw_scene("river-flood", 99)
    post = write_photo(tmp_path / "q.jpg", pixels=pixels, lon=flood.lon, lat=flood.lat)
    found = hits(built, post=post, k=4)
    assert [hit.id for hit in found] == ["at-1", "at-3", "at-2", "at-0"]
    assert "0.2 km away" in found[0].basis


def test_repeats_fold_into_one_hit_and_leave_room_for_others(built, tmp_path):
    original = Image.fromarray(draw_photo("hill-fire", 80))
    pictures = {f"copy-{i}": np.asarray(original.resize((200 - i, 200 - i))) for i in range(30)}
    pictures |= {f"other-{i}": draw_photo("town-quake", 81 + i) for i in range(2)}
    ingest_photos(built, tmp_path, pictures)
    first, *others = hits(built, id="hill-fire-s0", where="event is null", k=3)
    assert {first.id, *first.repeats} == {f"copy-{i}" for i in range(30)}
    assert sorted((hit.id, hit.repeats) for hit in others) == [("other-0", []), ("other-1", [])]


def test_suggestions_name_the_event_and_store_nothing(built, tmp_path):
    assert built.suggest().suggestions == []
    fire = EVENTS["hill-fire"]
    add_unassigned(built, tmp_path, lon=["", fire.lon + 60], lat=["", fire.lat])
    built.assign(None, "town-quake-v0", "river-flood-s0")
    before = built.encode(encoders=ENCODERS).snapshot
    found = built.suggest()
    assert {s.id: s.event for s in found.suggestions} == (
        {f"new-{event}-0": event for event in EVENTS}
        | {f"new-{event}-1": None for event in EVENTS}
        | {"town-quake-v0": "town-quake", "river-flood-s0": "river-flood"}
    )
    assert all(s.event in s.basis for s in found.suggestions if s.event)
    only = built.suggest(where="kind = 'video'")
    assert ([s.id for s in only.suggestions], only.snapshot) == (["town-quake-v0"], before)


def test_a_scene_of_no_stored_event_finds_its_unassigned_evidence(built, tmp_path):
    built.assign(None, where="event = 'hill-fire'")
    post, pre = write_scene(tmp_path, "hill-fire", 99)
    (result,) = built.search(post=post, pre=pre).results
    assert not result.abstained
    assert all(hit.id.startswith("hill-fire") for hit in result.hits)
    assert built.search(post=post, pre=pre, where="event is not null").results[0].abstained


def test_an_event_with_photos_and_no_scenes_is_found(built, tmp_path):
    built.assign(None, where="event = 'hill-fire' and kind = 'satellite'")
    (result,) = built.search(id="hill-fire-s0").results
    assert not result.abstained
    assert {hit.event for hit in result.hits} == {"hill-fire"}


def test_a_store_of_one_event_knows_it_from_another(manifest, tmp_path):
    store = gl.open(tmp_path / "store")
    store.build(manifest.parent / "hill-fire", event="fire", encoders=ENCODERS)
    own, other = (
        store.search(post=write_scene(tmp_path, event, 99)[0]).results[0]
        for event in ("hill-fire", "river-flood")
    )
    assert (own.event, own.abstained, len(own.hits)) == ("fire", False, 10)
    assert (other.event, other.abstained) == (None, True)


def test_threads_and_repeated_searches_give_one_answer(built, tmp_path):
    ids = [f"{event}-s{i}" for event in EVENTS for i in range(4)]
    alone = hits(gl.open(tmp_path / "store"), id=ids[-1])
    with ThreadPoolExecutor(8) as threads:
        together = list(threads.map(lambda id_: hits(built, id=id_), ids))
    assert together == [hits(built, id=id_) for id_ in ids]
    assert together[-1] == alone


def test_events_with_no_scenes_and_no_hazard_are_told_apart_by_likeness(tmp_path):
    store, events = gl.open(tmp_path / "store"), [*EVENTS] * 3
    pictures = {f"p{i}": draw_photo(event, i) for i, event in enumerate(events)}
    ingest_photos(store, tmp_path, pictures, event=events)
    for event in EVENTS:
        post = write_photo(tmp_path / "q.jpg", pixels=draw_photo(event, 50))
        (result,) = store.search(post=post, k=3).results
        assert (result.event, {hit.event for hit in result.hits}) == (None, {event})


def test_a_transcript_names_its_recording_if_it_has_one(built, tmp_path):
    (tmp_path / "in").mkdir()
    clip = write_video(tmp_path / "in/clip.mp4", 3, sound=False)
    for name, words in (("clip", "zebra crossing"), ("alone", "pelican crossing")):
        (tmp_path / f"in/{name}.srt").write_text(f"1\n00:00:01,000 --> 00:00:02,000\n{words}\n")
    built.ingest(tmp_path / "in")
    typed = {"id": "typed", "kind": "transcript", "text": "toucan crossing"}
    built.ingest(write_manifest(tmp_path / "typed.csv", [typed]))
    built.encode(encoders=ENCODERS)
    found = hits(built, text="crossing", route="text", where="kind = 'transcript'")
    zebra, pelican, toucan = (next(h for h in found if h.text[0] == first) for first in "zpt")
    (recording,) = built.sql(f"select id from assets where kind = 'video' and path = '{clip}'")[
        "id"
    ]
    assert (zebra.asset, zebra.start, zebra.end) == (recording.as_py(), 1, 2)
    assert (pelican.asset, pelican.start) == (pelican.id, 1)
    assert (toucan.asset, toucan.start) == ("typed", None)


def test_what_was_rejected_for_an_event_is_neither_found_nor_suggested_for_it(built, tmp_path):
    add_unassigned(built, tmp_path)
    built.encode(encoders=ENCODERS)
    built.decide(reject=[("new-hill-fire-0", "hill-fire")])
    found = hits(built, id="hill-fire-s0", where="event is null", k=5)
    assert (len(found), found[0].id) == (5, "new-hill-fire-1")
    assert "new-hill-fire-0" not in {hit.id for hit in found}
    assert len(hits(built, id="town-quake-s0", where="event is null")) == 6
    assert [s.id for s in built.suggest().suggestions if s.event == "hill-fire"] == [
        "new-hill-fire-1"
    ]
