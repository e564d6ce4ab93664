import os
import subprocess
import sys

import pytest

WATCH = """
import os, sys

class Watch:
    def find_spec(self, name, *_):
        if name == "onnxruntime":
            print(os.environ.get("ORT_DISABLE_TELEMETRY"), flush=True)
            os._exit(0)

sys.meta_path.insert(0, Watch())
"""


@pytest.mark.parametrize(
    "first_use",
    [
        "from groundlink.encoders.runtimes.cpu import OnnxRuntime; OnnxRuntime(None)",
        "import groundlink.imagery.runtimes.onnx_cpu",
        "from groundlink.encoders.speech import _detector; _detector()",
    ],
)
def test_telemetry_is_off_before_onnx_runtime_starts(first_use):
    env = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    done = subprocess.run([sys.executable, "-c", WATCH + first_use], env=env, capture_output=True)
    assert done.stdout.strip() == b"1", done.stderr
