"""What every part of the suite shares: its rows, and capped processes to measure them in."""

import itertools
import json
import os
import select
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import psutil

ROOT = Path(__file__).resolve().parents[2]
MEMORY_CAP = 12 * 10**9
_MOST_SECONDS = 3600
_POLL_SECONDS = 0.05
_POLLS_PER_CENSUS = 20  # Finding children reads all of /proc, on the cores that are being timed.


@dataclass(frozen=True)
class Bench:
    work: Path  # Keeps generated inputs and the peers' environments from one run to the next.
    data: Path | None  # Real samples. Without them, generated ones are used, and rows say so.
    quick: bool  # Tiny sizes, to check the suite itself.


@dataclass(frozen=True)
class Row:
    """One measurement. `ours` and `theirs` are costs in `unit`, so less is better."""

    work: str
    ours: float
    unit: str = "s"
    beside: str = ""
    theirs: float | None = None
    target: float | None = None  # The least `ratio` aimed at; with nothing beside, the most `ours`.
    sound: bool = True  # Whether the result was good enough for its cost to count.
    details: Mapping[str, Any] = field(default_factory=dict)

    @property
    def ratio(self) -> float | None:
        return None if self.theirs is None else self.theirs / self.ours

    @property
    def met(self) -> bool | None:
        if self.target is None:
            return None
        reached = self.ours <= self.target if self.ratio is None else self.ratio >= self.target
        return reached and self.sound


@dataclass(frozen=True)
class Finished:
    seconds: float
    peak_bytes: int  # Resident memory of the process and its children, mapped files included.
    output: str

    @property
    def json(self) -> Any:
        return json.loads(self.output)


def capped(
    command: Sequence[str | Path], cap: int = MEMORY_CAP, env: Mapping[str, str] | None = None
) -> Finished:
    """Run a command to its end, or kill it after an hour or above `cap` bytes of memory."""
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as log:
        started, peak = time.perf_counter(), 0
        process = subprocess.Popen(
            command, stdout=output, stderr=log, cwd=ROOT, env={**os.environ, **(env or {})}
        )
        exited = os.pidfd_open(process.pid)  # `wait` with a timeout would round the time up.
        family = [psutil.Process(process.pid)]
        for poll in itertools.count(1):
            if select.select([exited], [], [], _POLL_SECONDS)[0]:
                break
            if poll % _POLLS_PER_CENSUS == 0:
                with suppress(psutil.Error):
                    family[1:] = family[0].children(recursive=True)
            peak = max(peak, sum(map(_resident, family)))
            if peak > cap or time.perf_counter() - started > _MOST_SECONDS:
                for member in family:
                    with suppress(psutil.Error):
                        member.kill()
        seconds = time.perf_counter() - started
        os.close(exited)
        if process.wait():
            log.seek(0)
            cause = f"passed {cap / 1e9:.0f} GB" if peak > cap else log.read()[-2000:]
            raise RuntimeError(f"{' '.join(map(str, command))} failed at {seconds:.0f} s: {cause}")
        output.seek(0)
        return Finished(seconds, peak, output.read())


def _resident(process: psutil.Process) -> int:
    try:
        return process.memory_info().rss
    except psutil.Error:
        return 0


def cli(*arguments: str | Path) -> Finished:
    return capped([Path(sys.executable).with_name("groundlink"), *arguments, "--json"])


def peer_python(bench: Bench, name: str, *requirements: str) -> Path:
    """The interpreter of a peer's own environment, which is made on first use.

    Where its requirements allow, a peer borrows a package from the project's environment and does
    not install it again, so both sides run one build of PyTorch.
    """
    home = bench.work / "peers" / name
    python, installed = home / "bin/python", home / "installed"
    if not installed.exists() or installed.read_text() != " ".join(requirements):
        subprocess.run([sys.executable, "-m", "venv", home], check=True)
        packages = Path(sysconfig.get_path("purelib", vars={"base": str(home)}))
        (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
        install = [python, "-m", "pip", "install", "--quiet", *requirements]
        subprocess.run(install, check=True, stdout=sys.stderr)
        installed.write_text(" ".join(requirements))
    return python
