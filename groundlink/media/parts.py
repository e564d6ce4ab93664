"""The parts of an image that can be read, and how feature keys spell them."""

from dataclasses import dataclass
from typing import NamedTuple

from groundlink.core.errors import UsageError


class Box(NamedTuple):
    """A rectangle of an image as displayed, in pixels."""

    x: int
    y: int
    width: int
    height: int

    @property
    def size(self) -> tuple[int, int]:
        return self.width, self.height


@dataclass(frozen=True)
class Crop:
    """A box of an image that is taken to be `extent` in size, whatever its own size."""

    box: Box
    extent: tuple[int, int]

    @property
    def part(self) -> str:
        return "crop:" + ",".join(map(str, (*self.box, *self.extent)))

    def within(self, size: tuple[int, int]) -> Box:
        """The same ground in a copy of the image that is `size` pixels."""
        across, down = size[0] / self.extent[0], size[1] / self.extent[1]
        x, y, width, height = self.box
        left, top = int(x * across), int(y * down)
        right, bottom = round((x + width) * across), round((y + height) * down)
        return Box(left, top, max(1, right - left), max(1, bottom - top))


@dataclass(frozen=True)
class Grid:
    """Pixels laid on the ground, for another scene to be resampled onto."""

    size: tuple[int, int]
    transform: tuple[float, ...]  # The six affine terms, in rasterio's order.
    crs: str  # "EPSG:n", or WKT.

    @property
    def part(self) -> str:
        return "grid:" + ",".join(map(str, (*self.size, *self.transform, self.crs)))


def parse_part(part: str) -> Crop | Grid:
    kind, _, values = part.partition(":")
    try:
        if kind == "crop":
            x, y, width, height, across, down = map(int, values.split(","))
            if 0 <= x < x + width <= across and 0 <= y < y + height <= down:
                return Crop(Box(x, y, width, height), (across, down))
        elif kind == "grid":
            columns, rows, a, b, c, d, e, f, crs = values.split(",", 8)
            return Grid((int(columns), int(rows)), tuple(map(float, (a, b, c, d, e, f))), crs)
    except ValueError:
        pass
    raise UsageError(f"{part!r} is not a part of a scene. Use a part that plan_scene gave.")


def same_shape(one: tuple[int, int], other: tuple[int, int]) -> bool:
    """Whether images of these sizes could show the same ground."""
    return abs(one[0] * other[1] / (one[1] * other[0]) - 1) < 0.01


def reduction(size: tuple[int, int], short_side: int | None) -> int:
    """The largest whole factor by which `size` can shrink and keep `short_side`."""
    return max(1, min(size) // short_side) if short_side else 1


def reduced(size: tuple[int, int], factor: int) -> tuple[int, int]:
    return -(-size[0] // factor), -(-size[1] // factor)
