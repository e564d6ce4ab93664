"""A Ray cluster that can reach nothing: on start, Ray probes the clouds' metadata addresses.

    python -m tests.isolation COMMAND...   # runs it beside a cluster, which RAY_ADDRESS names

Every process is in new network and process namespaces. The first has only loopback, and the second
ends them all when the command does.
"""

import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

ADDRESS = "127.0.0.1:6379"
_NAMESPACES = ["--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
_WITH_LOOPBACK = ["sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
_SYSTEM_PATH = {"PATH": f"{os.environ['PATH']}:/usr/sbin:/sbin"}


class NoNamespaceError(Exception):
    pass


def has_only_loopback():
    return [name for _, name in socket.if_nameindex()] == ["lo"]


def _entrance():
    for user in ([], ["--user", "--map-root-user"]):
        command = ["unshare", *user, *_NAMESPACES, *_WITH_LOOPBACK]
        try:
            tried = subprocess.run(
                [*command, "true"], env=os.environ | _SYSTEM_PATH, capture_output=True, text=True
            )
        except FileNotFoundError as error:
            raise NoNamespaceError("unshare is not installed") from error
        if tried.returncode == 0:
            return command
    raise NoNamespaceError(tried.stderr.strip())


def run_beside_cluster(command, **options):
    """Models and their compiled forms are still found in the real home folder."""
    from huggingface_hub.constants import HF_HOME

    from groundlink.encoders.built import cache_folder

    entrance = _entrance()
    with tempfile.TemporaryDirectory(prefix="ray") as home:  # Short: sockets are made in it.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}\n")
        settings = {
            "HOME": home,
            "AWS_EC2_METADATA_DISABLED": "true",
            "HF_HOME": HF_HOME,
            "GROUNDLINK_CACHE": str(cache_folder()),
            "RAY_TMPDIR": home,
            "RAY_ADDRESS": ADDRESS,
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        }
        inside = [sys.executable, "-m", "tests.isolation", "--inside", *command]
        environment = os.environ | _SYSTEM_PATH | settings
        root = Path(__file__).parent.parent
        return subprocess.run([*entrance, *inside], env=environment, cwd=root, **options)


def _start_cluster():
    """It claims two GPUs, which tests of placement count but never use."""
    if not has_only_loopback():
        sys.exit("This network namespace has more than loopback, so Ray is not started.")
    head = ["start", "--head", "--port=6379", "--node-ip-address=127.0.0.1"]
    head += ["--include-dashboard=false", "--disable-usage-stats"]
    head += ["--num-cpus=2", "--num-gpus=2", "--object-store-memory=300000000"]
    for arguments in (["get-auth-token", "--generate"], head):
        subprocess.run(
            [Path(sys.executable).with_name("ray"), *arguments],
            stdout=subprocess.DEVNULL,
            check=True,
        )


if __name__ == "__main__":
    if sys.argv[1] == "--inside":
        _start_cluster()
        sys.exit(subprocess.run(sys.argv[2:]).returncode)
    sys.exit(run_beside_cluster(sys.argv[1:]).returncode)
