import os
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import huggingface_hub.constants
import pytest

from groundlink.core.errors import ModelError
from groundlink.encoders.built import built_once
from groundlink.encoders.files import Checkpoint
from groundlink.encoders.registry import get_encoder
from tests.encoders.helpers import encode, texts


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("GROUNDLINK_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_racing_callers_build_once(cache):
    builds = []

    def build(folder):
        builds.append(folder)
        (folder / "model").write_text("whole")

    with ThreadPoolExecutor(4) as pool:
        found = set(pool.map(lambda _: (built_once("m", build) / "model").read_text(), range(8)))
    assert (found, len(builds)) == ({"whole"}, 1)


def test_an_interrupted_build_leaves_nothing_to_reuse(cache):
    def interrupted(folder):
        (folder / "half").touch()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        built_once("m", interrupted)
    (cache / "m.draft").mkdir()  # As a killed process leaves it.
    (cache / "m.draft" / "stale").touch()
    folder = built_once("m", lambda folder: (folder / "model").touch())
    assert [path.name for path in folder.iterdir()] == ["model"]


def version(number, idle_hours=0.0, family="m"):
    folder = built_once(f"{family}-{number:016x}", lambda draft: (draft / "model").touch())
    os.utime(folder, (time.time() - 3600 * idle_hours,) * 2)
    return folder


def test_superseded_versions_go_unless_they_were_just_used(cache):
    versions = [version(number) for number in range(7)]
    strangers = [version(0, 999, "m-large"), cache / "m-notes"]
    strangers[1].mkdir()
    for folder, hours in zip(versions, (0.01, 0.02, 0.03, 0.04, 1, 2, 3), strict=True):
        os.utime(folder, (time.time() - 3600 * hours,) * 2)
    killed = cache / f"m-{99:016x}.draft"
    killed.mkdir()
    built_once(versions[6].name, pytest.fail)  # Using the oldest saves it.
    assert [folder.exists() for folder in versions] == [True] * 4 + [False, False, True]
    assert all(folder.exists() for folder in strangers) and not killed.exists()


def test_another_install_keeps_its_version_for_a_week():
    recent, abandoned = version(1, idle_hours=100), version(2, idle_hours=200)
    version(3)
    assert (recent.exists(), abandoned.exists()) == (True, False)


def test_a_cache_that_cannot_be_locked_serves_what_it_holds(cache):
    folder = version(1, idle_hours=1)
    (cache / "m.lock").unlink(missing_ok=True)
    (cache / "m.lock").mkdir()
    assert built_once(folder.name, pytest.fail) == folder


def test_a_cache_that_cannot_be_written_names_the_remedy(cache):
    cache.touch()
    with pytest.raises(ModelError, match="GROUNDLINK_CACHE"):
        built_once("m", print)


def test_missing_weights_name_the_remedy(tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    spec = replace(get_encoder("clip-b32"), name="not-loaded-yet")
    with pytest.raises(ModelError, match="groundlink models fetch not-loaded-yet"):
        encode(spec, texts("flood"))


def test_damaged_weights_are_named(tmp_path):
    (tmp_path / "model.safetensors").write_bytes(b"cut short")
    with pytest.raises(ModelError, match=r"model\.safetensors.*damaged"):
        Checkpoint(tmp_path / "model.safetensors")
