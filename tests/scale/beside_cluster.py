"""Tests on a real Ray cluster. test_ray.py runs them, and so does:

python -m tests.isolation python -m pytest tests/scale/beside_cluster.py
"""

import json
import os
import sys
import threading
from contextvars import Context
from functools import partial
from pathlib import Path
from shutil import copytree
from types import ModuleType

import numpy as np
import pytest
from typer.testing import CliRunner

import groundlink as gl
from groundlink.app.cli import app
from groundlink.core.errors import ModelError, UsageError
from groundlink.encoders import pipeline
from groundlink.encoders.devices import choose_devices, gpu_count
from groundlink.encoders.pipeline import Item
from groundlink.encoders.registry import get_encoder
from groundlink.encoders.workers.pool import hire, on_cluster
from groundlink.imagery.networks import registry
from groundlink.imagery.scenes import mapping, windows
from tests.damage_collection import draw_pair
from tests.encoders.helpers import encode, texts
from tests.imagery.scene_helpers import read_map
from tests.imagery.test_damage_maps import NearestColour, add_run
from tests.isolation import ADDRESS, has_only_loopback
from tests.s3.server import Server
from tests.samples import picture, write_geotiff, write_photo
from tests.scale import troubled
from tests.toy import ENCODERS

if not has_only_loopback() or os.environ.get("RAY_ADDRESS") != ADDRESS:
    pytest.exit("These tests run only through tests.isolation.", returncode=1)


def write_photos(folder, count):
    return [write_photo(folder / f"{n}.jpg", pixels=picture(n)) for n in range(count)]


def features(store):
    rows = store._snapshot().read("features", ["space", "content", "part", "precision", "vector"])
    return sorted(tuple(row.values()) for row in rows.to_pylist())


def run(*arguments):
    done = CliRunner().invoke(app, [*map(str, arguments), "--json"], catch_exceptions=False)
    return json.loads(done.stdout)


@pytest.fixture
def scene(tmp_path, monkeypatch):
    """A store with a damage run, and a pair of many windows."""
    monkeypatch.setattr(registry, "build_network", lambda *_, **__: NearestColour())
    monkeypatch.setattr(windows, "WINDOW_SIDE", 64)
    monkeypatch.setattr(windows, "OVERLAP", 32)
    add_run(store := gl.open(tmp_path / "store"))
    before, after, _, _ = draw_pair(seed=3, side=128)
    images = {"pre": before, "post": after}
    return store, {n: write_geotiff(tmp_path / f"{n}.tif", pixels=x) for n, x in images.items()}


def test_a_killed_worker_loses_and_duplicates_nothing(tmp_path):
    write_photos(tmp_path / "photos", 60)
    here, there = (gl.open(tmp_path / name) for name in ("here", "there"))
    for store in (here, there):
        store.ingest(tmp_path / "photos")
    gl.register_encoder(gl.function_encoder("mortal", dim=3, images=troubled.mean_colours))
    here.encode("photo", encoders={"photo": "mortal"})

    mortal = partial(troubled.colours_after_one_death, tmp_path / "died")
    gl.register_encoder(gl.function_encoder("mortal", dim=3, images=mortal))
    chosen = ["--modality", "photo", "--encoder", "photo=mortal"]
    report = run("encode", tmp_path / "there", *chosen, "--ray", ADDRESS)
    assert (tmp_path / "died").exists()
    assert (report["encoded"], report["failed"]) == (60, [])
    assert features(there) == features(here)


@pytest.mark.parametrize("address", ["local", "ray://127.0.0.1:6379", "127.0.0.1", "127.0.0.1:1"])
def test_an_address_that_names_no_running_cluster_is_refused(address):
    with pytest.raises(UsageError, match="Ray"), on_cluster(address):
        pass


def test_a_command_with_a_wrong_address_does_nothing(scene, tmp_path):
    store, pair = scene
    for command in (["build"], ["damage", "predict"]):
        source = [pair["post"]] if command == ["build"] else ["--post", pair["post"]]
        with pytest.raises(UsageError, match="no Ray address"):
            run(*command, tmp_path / "store", *source, "--ray", "local")
    assert len(store.sql("select id from assets")) == 0


class TestOnOneConnection:
    """They share actors, which take a second or two to start."""

    @pytest.fixture(scope="class", autouse=True)
    @staticmethod
    def connected():
        with on_cluster("auto"):
            yield

    def test_every_modality_gets_the_local_vectors(self, manifest, tmp_path):
        gl.open(tmp_path / "here").ingest(manifest)
        here, there = map(gl.open, (tmp_path / "here", copytree(tmp_path / "here", tmp_path / "b")))
        locally(here.encode, encoders=ENCODERS)
        report = there.encode(encoders=ENCODERS)
        assert set(report.by_modality) == set(ENCODERS) and not report.failed
        assert features(there) == features(here)

    def test_a_network_gives_the_local_vectors(self, tmp_path):
        items = [Item("photo", path) for path in write_photos(tmp_path, 3)]
        local = locally(encode, get_encoder("clip-b32"), items)
        np.testing.assert_array_equal(encode(get_encoder("clip-b32"), items)[0], local[0])

    def test_a_bad_file_and_one_that_kills_its_worker_fail_alone(self, tmp_path):
        paths = write_photos(tmp_path, 20)
        paths[1].write_bytes(b"not a picture")
        write_photo(paths[2], size=troubled.POISON_SIZE)
        paths[3].unlink()
        spec = gl.function_encoder("poisoned", dim=3, images=troubled.colours_or_death)
        _, failures = encode(spec, [Item("photo", path) for path in paths])
        assert set(failures) == {1, 2, 3}
        assert "not an image" in failures[1] and "died" in failures[2]
        assert "does not exist" in failures[3]

    def test_a_file_that_workers_do_not_see_stops_the_job(self, tmp_path):
        spec = gl.function_encoder("colours", dim=3, images=troubled.mean_colours)
        with write_photo(tmp_path / "a.jpg").open("rb") as file:
            ours_alone = Path(f"/proc/self/fd/{file.fileno()}")
            with pytest.raises(UsageError, match="does not see this file"):
                encode(spec, [Item("photo", ours_alone)])

    def test_a_file_that_is_withdrawn_on_its_way_stops_nothing(self, tmp_path, monkeypatch):
        photo, measure = write_photo(tmp_path / "a.jpg"), pipeline.file_sizes
        spec = gl.function_encoder("colours", dim=3, images=troubled.mean_colours)
        monkeypatch.setattr(
            pipeline, "file_sizes", lambda paths: (measure(paths), photo.unlink(True))[0]
        )
        assert "does not exist" in encode(spec, [Item("photo", photo)])[1][0]

    def test_a_users_function_travels_or_is_refused_with_the_reason(self, monkeypatch):
        def of(function):
            return encode(gl.function_encoder("mine", dim=2, text=function), texts("four"))

        here = os.getpid()
        np.testing.assert_allclose(of(lambda x: [[os.getpid() == here, 1]])[0], [[0, 1]])
        with pytest.raises(ModelError, match=r"shape \(1, 1\)"):
            of(lambda x: [[1]])
        lock = threading.Lock()
        with pytest.raises(ModelError, match="cannot be sent"):
            of(lambda x: lock)
        monkeypatch.setitem(sys.modules, "only_here", module := ModuleType("only_here"))
        exec("def embed(texts): ...", vars(module))
        with pytest.raises(ModelError, match="only_here"):
            of(module.embed)

    def test_a_map_equals_the_local_one_though_a_worker_is_killed(
        self, scene, tmp_path, monkeypatch
    ):
        store, pair = scene
        local = locally(store.damage_predict, **pair, out=tmp_path / "here.tif", device="cpu")

        def hire_mortals(job, *arguments):
            return hire(troubled.Mortal(job, tmp_path / "died"), *arguments)

        monkeypatch.setattr(mapping, "hire", hire_mortals)
        made = store.damage_predict(**pair, out=tmp_path / "there.tif", device="cpu")
        assert (tmp_path / "died").exists()
        assert (made.map, made.classes) == (local.map, local.classes)
        assert (read_map(made.out) == read_map(local.out)).all()

    def test_workers_fetch_a_buckets_objects_themselves(self, tmp_path, monkeypatch):
        write_photos(tmp_path / "photos", 4)
        (here := gl.open(tmp_path / "here")).ingest(tmp_path / "photos")
        server = Server()
        driver, worker = (
            server.environment(key) | {"GROUNDLINK_CACHE": str(tmp_path / key)}
            for key in ("driver", "worker")
        )
        for name, value in driver.items():
            monkeypatch.setenv(name, value)
        monkeypatch.setattr(
            pipeline, "hire", lambda job, *rest: hire(troubled.Settled(job, worker), *rest)
        )
        there = gl.open(server.copy_in(tmp_path / "here"))
        there.encode("photo", encoders=ENCODERS)
        monkeypatch.setattr(pipeline, "hire", hire)
        locally(here.encode, "photo", encoders=ENCODERS)
        assert len(features(there)) == 4 and features(there) == features(here)
        fetches = [x for x in server.asked if x.method == "GET" and "/objects/" in x.path]
        assert {asked.key for asked in fetches} == {"worker"}

    def test_a_connection_that_the_process_has_is_used_and_left_open(self):
        with on_cluster("auto"):
            pass
        with pytest.raises(UsageError, match="is connected"), on_cluster("127.0.0.1:1"):
            pass

    def test_each_card_gets_an_actor_and_a_share_of_the_cores(self):
        assert choose_devices("auto") == "cuda"
        with pytest.raises(UsageError, match="Ray chooses"):
            choose_devices("cuda:1")
        if not gpu_count():
            with pytest.raises(UsageError, match="cannot use its GPUs"):
                pipeline.resolve_precision(get_encoder("clip-b32"))
        workers, seats = hire(troubled.Whereabouts(), "cuda", 99), set()
        while len(seats) < 2:  # Until the second has started.
            seats.add(workers.run(None, attempts=1))
        assert (workers.count, seats) == (4, {("cuda:0", 1, "0"), ("cuda:0", 1, "1")})


def locally(function, *arguments, **options):
    return Context().run(function, *arguments, **options)
