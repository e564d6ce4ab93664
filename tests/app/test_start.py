import json
import signal
import subprocess
import sys

import httpx2
import pytest

import groundlink as gl

MODELS = {"torch", "transformers", "timm", "open_clip", "rasterio", "av", "sklearn", "scipy"}
ELSEWHERE = {"fastapi", "groundlink.api.facade", "groundlink.app.cli.commands", "rich"}
RUN = """
import atexit, json, sys
from groundlink.app.cli import main
atexit.register(lambda: print(json.dumps(list(sys.modules))))
main()
"""


def loaded_by(*arguments, first=""):
    command = [sys.executable, "-c", first + RUN, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    return set(json.loads(done.stdout.splitlines()[-1]))


def test_help_loads_no_library_of_data():
    assert not loaded_by("--help") & {*MODELS, "numpy", "pyarrow", "lance", "duckdb", "fastapi"}


@pytest.mark.parametrize("view", ["assets", "provenance"])
def test_sql_loads_only_the_store(built_path, view):
    loaded = loaded_by("sql", built_path, f"select count(*) from {view}", "--json")
    assert "duckdb" in loaded
    assert not loaded & {*MODELS, *ELSEWHERE, "faiss", "onnxruntime", "PIL", "groundlink.encoders"}


def test_search_by_id_loads_no_model(built_path):
    scene = gl.open(built_path).sql("select min(scene) from bundle_parts")[0][0].as_py()
    loaded = loaded_by("search", built_path, "--id", scene, "--json", first="import tests.toy")
    assert "groundlink.retrieval.engine" in loaded
    assert not loaded & {*MODELS, *ELSEWHERE, "onnxruntime", "tokenizers"}


def test_ctrl_c_is_how_the_server_stops_and_no_error(tmp_path, ctrl_c):
    gl.open(tmp_path).add_event("any")
    command = [sys.executable, "-m", "groundlink", "serve", tmp_path, "--port=0", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        try:
            url = json.loads(server.stdout.readline())["url"]
            httpx2.get(f"{url}api/health", timeout=120, trust_env=False).raise_for_status()
            server.send_signal(signal.SIGINT)
            assert (server.wait(120), server.stdout.read()) == (0, b"")
        finally:
            server.kill()
