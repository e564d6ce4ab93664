import json
import subprocess
import sys

import pytest

MODELS = {"torch", "transformers", "timm", "open_clip", "rasterio", "av", "sklearn", "scipy"}
ELSEWHERE = {"fastapi", "groundlink.api.facade", "groundlink.app.cli.commands", "rich"}
RUN = """
import atexit, json, sys
from groundlink.app.cli import main
atexit.register(lambda: print(json.dumps(list(sys.modules))))
main()
"""


def loaded_by(*arguments):
    command = [sys.executable, "-c", RUN, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    return set(json.loads(done.stdout.splitlines()[-1]))


def test_help_loads_no_library_of_data():
    assert not loaded_by("--help") & {*MODELS, "numpy", "pyarrow", "lance", "duckdb", "fastapi"}


@pytest.mark.parametrize("view", ["assets", "provenance"])
def test_sql_loads_only_the_store(built_path, view):
    loaded = loaded_by("sql", built_path, f"select count(*) from {view}", "--json")
    assert "duckdb" in loaded
    assert not loaded & {*MODELS, *ELSEWHERE, "faiss", "onnxruntime", "PIL", "groundlink.encoders"}
