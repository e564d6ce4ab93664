import json
import shutil
import signal
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import safetensors.numpy
from PIL import Image
from typer.testing import CliRunner

import groundlink as gl
from groundlink.app.cli import app
from groundlink.eval.damage_training import CHECKPOINTS, plan_run, settings_from, train_run
from groundlink.imagery import protocols
from groundlink.imagery.datasets import Tiles, read_tiles
from groundlink.imagery.examples import list_examples
from groundlink.imagery.run_graphs import GRAPHS, StoredModel
from groundlink.imagery.runs import load_model, require_damage_run
from groundlink.imagery.scores import confusion_of
from groundlink.imagery.training import trainer
from groundlink.store.store import Store
from tests.damage_collection import EVENTS, draw_pair, write_damage_collection
from tests.imagery.scene_helpers import read_map

TINY = {"model": "unet", "batch": 4, "crop": 32, "steps": 1, "device": "cpu"}


@pytest.fixture(scope="module")
def collection(tmp_path_factory):
    return write_damage_collection(tmp_path_factory.mktemp("pairs"))


@pytest.fixture(scope="module")
def trained_path(collection, tmp_path_factory):
    path = tmp_path_factory.mktemp("damage") / "store"
    for split in ("train", "test"):
        gl.open(path).ingest(collection / split)
    gl.open(path).damage_train(**TINY | {"steps": 40, "learning_rate": 3e-3})
    return path


@pytest.fixture
def path(trained_path, tmp_path):
    return shutil.copytree(trained_path, tmp_path / "store")


@pytest.fixture(autouse=True)
def only_the_shared_run_is_exported(monkeypatch):
    monkeypatch.setattr(gl.FeatureStore, "_ready_to_map", lambda self, run: None)


def plan_of(path, **settings):
    return plan_run(Store(path), *settings_from(settings))


def ids(examples):
    return {example.id for example in examples}


def test_tiles_keep_the_split_and_a_bounded_cache(trained_path):
    snapshot = Store(trained_path).snapshot()
    tiles = read_tiles(snapshot, "test", where="event = 'hill-fire'")
    assert [tile.id for tile in tiles] == ["hill-fire_00000004"]
    for read, drawn in zip(
        list(vars(tiles[0]).values())[2:], draw_pair("hill-fire", 4), strict=False
    ):
        assert (read == drawn).all()
    two = Tiles(snapshot, list_examples(snapshot), cache_bytes=2 * 7 * 64 * 64)
    first = two[0]
    assert two[0] is first
    assert len(two[1:3]) == 2
    assert two[0] is not first


def test_the_command_scores_a_run_that_has_learnt(trained_path):
    done = CliRunner().invoke(app, ["damage", "evaluate", str(trained_path), "--vote", "--json"])
    scores = json.loads(done.stdout)
    assert (scores["tiles"], set(scores["events"])) == (3, set(EVENTS))
    assert scores["f1_loc"] > 0.8
    assert np.sum(scores["confusion"]) == 3 * 64 * 64


def test_the_map_of_a_test_pair_is_the_one_that_is_scored(path, collection, tmp_path):
    folder = shutil.copytree(collection / "test", tmp_path / "test")
    _, after, truth, _ = draw_pair("hill-fire", 4)
    after[:40, :40] = 0  # A fill that the file does not declare, over labelled buildings.
    pre, post = (folder / f"images/hill-fire_00000004_{t}_disaster.png" for t in ("pre", "post"))
    Image.fromarray(after).save(post)
    store, out = gl.open(path), tmp_path / "map.tif"
    store.ingest(folder)
    script = "import sys, groundlink.app.cli as c; c.app(standalone_mode=False); "
    script += "sys.exit('torch' in sys.modules)"
    line = ["damage", "predict", path, "--pre", pre, "--post", post, "--out", out, "--device=cpu"]
    subprocess.run([sys.executable, "-c", script, *line], check=True)
    drawn = read_map(out)
    assert not drawn[:40, :40].any() and (drawn[40:] > 0).any()
    scored = store.damage_evaluate(where="event = 'hill-fire'").confusion
    assert scored == confusion_of(truth, drawn, 5).tolist()


def test_a_damaged_graph_is_exported_again(path):
    snapshot = Store(path).snapshot()
    model = StoredModel(snapshot, require_damage_run(snapshot))
    graph, (kept,) = model.graph(), (path / GRAPHS).iterdir()
    whole = kept.read_bytes()
    kept.write_bytes(whole[:-9])
    assert graph and model.graph() == graph and kept.read_bytes() == whole


def test_a_run_records_its_validation_and_events(trained_path):
    card = load_model(Store(trained_path).snapshot()).card
    again = gl.open(trained_path).damage_evaluate(split="val")
    assert (card.events, card.scores["miou"]) == (tuple(sorted(EVENTS)), again.miou)
    assert card.sensors == ("optical",)
    assert card.pixel_metres == pytest.approx((0.468, 0.5), abs=0.005)


@pytest.mark.parametrize("protocol", protocols.PROTOCOLS)
def test_no_protocol_reads_test_labels(trained_path, protocol, monkeypatch):
    read, mask = [], Tiles._mask
    monkeypatch.setattr(Tiles, "_mask", lambda self, e: read.append(e) or mask(self, e))
    event = "hill-fire" if protocol.endswith("shot") else None
    plan = plan_of(trained_path, protocol=protocol, **({"hold_out": event} if event else {}))
    train, val = plan.parts.train, plan.parts.val
    test = protocols.held_out(plan.snapshot, plan.examples.all, plan.protocol, ids(train + val))
    assert all([train, val, test])
    assert len(ids(train + val + test)) == len(train + val + test)
    assert {example.split for example in train + val + read} == {"train"}
    if event:
        shots = protocol == "one-shot"
        assert [sum(e.event == event for e in side) for side in (train, val)] == [shots, shots]
        assert len(test) == 5 - 2 * shots


def test_a_geographic_split_keeps_places_whole(trained_path):
    parts = plan_of(trained_path, protocol="geographic", cell_km=500).parts
    assert [len({e.event for e in side}) for side in (parts.train, parts.val)] == [1, 1]
    assert parts.train[0].event != parts.val[0].event


def test_validation_shares_the_rare_class(trained_path):
    snapshot = Store(trained_path).snapshot()
    examples = list_examples(snapshot).all
    rare = {"hill-fire_00000000": 5, "river-flood_00000002": 40}
    parts = protocols.partition(
        snapshot, examples, protocols.Protocol(), lambda e: np.array([99, 9, rare.get(e.id, 0)])
    )
    assert ids(parts.val) == {"hill-fire_00000000"}


def test_a_strategy_gets_the_held_out_images_without_masks(path, monkeypatch):
    given, train = [], trainer.train
    monkeypatch.setattr(trainer, "train", lambda *a: given.extend(a[4]) or train(*a))
    store = gl.open(path)
    assert (
        "hill-fire" not in store.damage_train(hold_out="Hill Fire", strategy="fda", **TINY).events
    )
    assert [(tile.event, tile.mask) for tile in given] == [("hill-fire", None)] * 5
    scores = store.damage_evaluate()
    assert (scores.tiles, list(scores.events), scores.notes) == (5, ["hill-fire"], [])
    audit, tested = store.audit(), ["hill-fire_00000004"]
    assert "trained_on_test" not in [finding.kind for finding in audit.findings]
    assert [note.assets for note in audit.notes if note.kind == "adapted_to_test"] == [tested]
    assert store.withdraw(*tested).runs == scores.runs


def test_a_run_that_learnt_from_the_test_is_refused(path, collection, tmp_path):
    for kind in ("images", "labels"):
        (tmp_path / "test" / kind).mkdir(parents=True)
        for file in (collection / "train" / kind).glob("hill-fire_00000001*"):
            shutil.copy(file, tmp_path / "test" / kind / file.name.replace("00000001", "00000099"))
    gl.open(path).ingest(tmp_path / "test")
    with pytest.raises(gl.UsageError, match="learnt from 1 tiles that are now in the test"):
        gl.open(path).damage_evaluate()


@pytest.fixture
def interrupt(monkeypatch, ctrl_c):
    def interrupt(store, before=lambda: None):
        step = trainer._step

        def interrupted(*arguments):
            before()
            signal.raise_signal(signal.SIGINT)
            step(*arguments)

        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(trainer, "_step", interrupted)
            store.damage_train(**TINY | {"steps": 3})

    return interrupt


def test_an_interrupted_run_resumes(path, interrupt, monkeypatch):
    interrupt(gl.open(path))
    steps, step = [], trainer._step
    monkeypatch.setattr(trainer, "_step", lambda *a: steps.append(step(*a)))
    assert gl.open(path).damage_train(**TINY | {"steps": 3}).steps == 3
    assert len(steps) == 2
    assert not list((path / CHECKPOINTS).iterdir())
    plan = plan_of(path)
    fewer = replace(plan, parts=replace(plan.parts, train=plan.parts.train[1:]))
    assert len({plan.key, plan_of(path).key, plan_of(path, seed=1).key, fewer.key}) == 3


def test_a_purge_during_training_leaves_no_checkpoint(path, interrupt):
    store, earlier = gl.open(path), plan_of(path)
    interrupt(store, lambda: store.withdraw("hill-fire_00000001", purge=True))
    assert not list((path / CHECKPOINTS).rglob("*"))
    with pytest.raises(gl.UsageError, match="purged just now"):
        train_run(Store(path), earlier)


def test_weights_travel(trained_path, collection, tmp_path):
    here, there = gl.open(trained_path), gl.open(tmp_path / "other")
    there.ingest(collection / "test")
    with pytest.raises(gl.ModelError, match="damage import"):
        there.damage_evaluate()
    sent = here.damage_export(tmp_path / "model.safetensors")
    received = there.damage_import(sent.file)
    assert replace(received.card, run=sent.run) == sent.card
    scores = there.damage_evaluate()
    assert scores.confusion == here.damage_evaluate().confusion
    assert "trained elsewhere" in scores.notes[0]


def test_a_checkpoint_of_bright_becomes_a_run(trained_path, tmp_path, monkeypatch):
    network = load_model(Store(trained_path).snapshot()).network
    reader = "groundlink.imagery.networks.bright_checkpoints.read_bright_checkpoint"
    monkeypatch.setattr(reader, lambda path: ("unet", network))
    card = gl.open(tmp_path / "other").damage_import(tmp_path / "best_model.pth").card
    assert (card.network, card.size, card.classes[1], card.events) == (
        "unet",
        "paper",
        "intact",
        (),
    )


def test_other_files_are_not_imported(trained_path, tmp_path):
    file, store = tmp_path / "model.safetensors", gl.open(tmp_path / "other")
    gl.open(trained_path).damage_export(file)
    with safetensors.safe_open(file, "numpy") as opened:
        header = opened.metadata()
    stranger = {"weight": np.zeros(3)}

    def with_card(**changes):
        cards = {key: json.dumps(json.loads(card) | changes) for key, card in header.items()}
        return safetensors.numpy.save(stranger, cards)

    for content, reason in [
        (file.read_bytes()[:5000], "damaged"),
        (safetensors.numpy.save(stranger), "no model card"),
        (safetensors.numpy.save(stranger, dict.fromkeys(header, '{"size": 1}')), "card is damaged"),
        (safetensors.numpy.save(stranger, header), "do not fit"),
        (safetensors.numpy.save({"weight": np.full(3, np.nan)}, header), "weight holds NaN"),
        (with_card(scores={"miou": float("nan")}), "card is damaged"),
        (with_card(pixel_metres=[1e-300, 1e-300]), "card is damaged"),
        (with_card(sensors=["sonar"]), "does not know"),
        (with_card(events=["x"] * 99_999), "characters in its card"),
    ]:
        file.write_bytes(content)
        with pytest.raises(gl.EvidenceError, match=reason):
            store.damage_import(file)
    assert not (tmp_path / "other").exists()


def test_studies_and_ensembles(path):
    store = gl.open(path)
    own = store.damage_evaluate().runs
    domains = {"one": "event = 'hill-fire'", "two": "event != 'hill-fire'"}
    rows = store.damage_transfer(domains, **TINY).rows
    assert [(row["trained_on"], row["tested_on"], row["tiles"]) for row in rows] == [
        (a, b, n) for a in domains for b, n in zip(domains, (1, 2), strict=True)
    ]
    sizes = store.sql(f"select examples from runs where id != '{own[0]}'")["examples"]
    assert sizes.to_pylist() == [3, 3]
    assert store.damage_evaluate().runs == own
    change = store.damage_train(taxonomy="change", **TINY).run
    assert {(row["source"], row["run"]) for row in store.damage_compare().rows} == {
        ("xBD", own[0]),
        ("xBD", change),
    }
    with pytest.raises(gl.UsageError, match="differ in their taxonomy"):
        store.damage_evaluate(runs=[*own, change])
    assert store.damage_evaluate(runs=[*own, rows[0]["run"]]).tiles == 3


def test_a_damage_run_is_traced(trained_path):
    store = gl.open(trained_path)
    run = store.sql("select id from runs")[0][0].as_py()
    assert store.trace("hill-fire_00000001").runs["id"].to_pylist() == [run]
    assert store.trace(run).runs["id"].to_pylist() == [run]


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"protocol": "one-shot"}, "needs it"),
        ({"hold_out": "nowhere"}, "nowhere"),
        ({"taxonomy": "wd-cd-surfaces"}, "do not map to"),
        ({"inputs": "optical-sar"}, "no optical scene"),
        ({"overlap": 3}, "Give 0 to 1"),
        ({"epochs": 3}, "no setting 'epochs'. Choose from: model, "),
        ({"where": "false"}, "No scene has damage labels"),
    ],
)
def test_a_request_that_cannot_be_met_says_why(trained_path, settings, reason):
    with pytest.raises(gl.GroundlinkError, match=reason):
        gl.open(trained_path).damage_train(**TINY | settings)
