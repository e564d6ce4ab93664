"""Ray's tests are in beside_cluster.py. They run in namespaces of their own, or not at all."""

import subprocess
import sys

import pytest

from groundlink.encoders.registry import get_encoder
from groundlink.encoders.runtimes.loading import load_runtime
from tests.isolation import NoNamespaceError, run_beside_cluster


def test_on_a_real_cluster(tmp_path):
    load_runtime(get_encoder("clip-b32"), "image", "int8", "cpu")  # There is no network inside.
    tests = ["-q", "-p", "no:cacheprovider", f"--basetemp={tmp_path / 'inside'}"]
    command = [sys.executable, "-m", "pytest", *tests, "tests/scale/beside_cluster.py"]
    try:
        done = run_beside_cluster(command, capture_output=True, text=True, timeout=900)
    except NoNamespaceError as error:
        pytest.skip(f"Ray runs only in a network namespace, and none can be made: {error}")
    assert done.returncode == 0, done.stdout + done.stderr


def test_without_ray_the_error_says_what_to_install(tmp_path):
    script = (
        "import sys; sys.modules['ray'] = None\n"
        "from groundlink.encoders.workers.pool import on_cluster\n"
        "with on_cluster('auto'): pass"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "UsageError: Ray is not installed. Run `pip install 'groundlink[ray]'`" in done.stderr
