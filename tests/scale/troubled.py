"""Batch functions that misbehave. Workers import this module, so it stays light."""

import os
import signal
from dataclasses import dataclass
from pathlib import Path

import numpy as np

POISON_SIZE = (13, 7)


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def is_first(marker):
    try:
        Path(marker).touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


def mean_colours(images):
    return [np.asarray(image).mean(axis=(0, 1)) + 1 for image in images]


def colours_or_death(images):
    if any(image.size == POISON_SIZE for image in images):
        die()
    return mean_colours(images)


def colours_after_one_death(marker, images):
    if is_first(marker):
        die()
    return mean_colours(images)


def prepare_or_die(image):
    return [np.float32(colours) for colours in colours_or_death([image])]


def unchanged(ops, weights, x):
    return x


@dataclass(frozen=True)
class Whereabouts:
    """A job that says where each batch ran."""

    def threads(self, seat):
        return 2

    def start(self, seat):
        return lambda batch: (seat.device, seat.cores, os.environ.get("CUDA_VISIBLE_DEVICES"))


@dataclass(frozen=True)
class Mortal:
    """Another job, whose first worker is killed at its first batch."""

    job: object
    marker: Path

    def threads(self, seat):
        return self.job.threads(seat)

    def start(self, seat):
        function = self.job.start(seat)
        return lambda x: die() if is_first(self.marker) else function(x)


@dataclass(frozen=True)
class Settled:
    """Another job, on nodes that have these environment variables."""

    job: object
    environment: dict

    def threads(self, seat):
        return self.job.threads(seat)

    def start(self, seat):
        os.environ.update(self.environment)
        return self.job.start(seat)
