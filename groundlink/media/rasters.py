"""GeoTIFF and JPEG 2000 scenes, read by windows through GDAL."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property, lru_cache
from itertools import pairwise, product
from pathlib import Path

import numpy as np
import rasterio
from numpy.typing import NDArray
from PIL import Image
from rasterio import Affine, warp
from rasterio._err import CPLE_BaseError
from rasterio.enums import MaskFlags, Resampling
from rasterio.errors import CRSError, NotGeoreferencedWarning, RasterioError
from rasterio.io import DatasetReader
from rasterio.windows import Window

from groundlink.core.errors import EvidenceError
from groundlink.media import limits
from groundlink.media.files import damaged, file_version, reading, sniff
from groundlink.media.georef import Georef
from groundlink.media.info import MediaInfo, first_time
from groundlink.media.limits import require_within
from groundlink.media.parts import Box, Crop, Grid, reduced, reduction
from groundlink.media.rendering import Pixels, Rendering, choose_bands, plan_rendering

# GDAL's default is 5% of the machine's memory. This holds a row of windows of a striped pair.
rasterio.env.set_gdal_config("GDAL_CACHEMAX", 512 << 20)
warnings.filterwarnings("ignore", category=NotGeoreferencedWarning, module="rasterio|groundlink")

_DRIVERS = {"tiff": "GTiff", "jpeg2000": "JP2OpenJPEG"}
# Not TIFF's own DateTime, which tells when the file was written.
_TIME_TAGS = ("ACQUISITIONDATETIME", "ACQUISITION_DATE", "ACQUISITION_TIME", "DATETIME", "DATE")
_OVERSAMPLING = 4  # Samples averaged along each side of a reduced pixel.
_CHUNK = 1024
_PATCH, _PATCHES_PER_SIDE = 64, 16


@contextmanager
def _gdal(path: Path) -> Iterator[None]:
    """Sidecar files are never opened: a stored copy has none, and they can point anywhere."""
    with (
        reading(path, RasterioError, CRSError, CPLE_BaseError),
        rasterio.Env(GDAL_DISABLE_READDIR_ON_OPEN="EMPTY_DIR", GDAL_PAM_ENABLED="NO"),
    ):
        yield


class Raster:
    """An open scene. Boxes are in displayed pixels, where north is never at the bottom."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._lock = threading.RLock()  # A GDAL dataset serves one thread at a time.
        # Not rasterio.open, which ties the dataset to the environment of the opening thread.
        self.dataset = DatasetReader(path.absolute(), driver=_DRIVERS[sniff(path)])
        self._require_within_limits()
        self.whole = Box(0, 0, self.dataset.width, self.dataset.height)
        self.georef = Georef.of_dataset(self.dataset)
        self.is_scene = bool(
            self.georef or self.dataset.count > 4 or not self.dataset.transform.is_identity
        )

    def _require_within_limits(self) -> None:
        path, dataset = self.path, self.dataset
        if dataset.tags(ns="OVERVIEWS"):
            raise EvidenceError(
                path, "its overviews point to another file. Rewrite it with `rio convert`."
            )
        require_within(path, max(dataset.shape), limits.MAX_SCENE_SIDE, "pixels a side", "Cut it.")
        require_within(path, dataset.count, limits.MAX_SCENE_BANDS, "bands", "Keep fewer bands.")
        depth = np.dtype(dataset.dtypes[0].replace("complex_int16", "complex64")).itemsize
        interleaved = dataset.count if dataset.profile.get("interleave") == "pixel" else 1
        block = np.prod(dataset.block_shapes[0], dtype=float) * depth * interleaved
        require_within(path, block, limits.MAX_BLOCK_BYTES, "bytes in one block", "Save it tiled.")

    @cached_property
    def rendering(self) -> Rendering:
        with self._lock:
            return plan_rendering(self.dataset, self.is_scene, self._sample)

    def read(self, bands: tuple[int, ...], box: Box, size: tuple[int, int]) -> Pixels:
        """Stored values of a box at `size`, by nearest neighbour, from overviews if any fit."""
        mirrored = self.georef is not None and self.georef.mirrored
        top = self.whole.height - box.y - box.height if mirrored else box.y
        window, shape = Window(box.x, top, *box.size), (len(bands), size[1], size[0])
        with self._lock:
            values = self.dataset.read(bands, window=window, out_shape=shape)
            if MaskFlags.all_valid in self.dataset.mask_flag_enums[bands[0] - 1]:
                missing = np.zeros(shape, bool)
            else:
                missing = self.dataset.read_masks(bands, window=window, out_shape=shape) == 0
        if values.dtype.kind in "fc":
            # NaN, and float32's extremes as an undeclared fill.
            missing |= ~(np.abs(values) < 1e30)
        pixels = np.ma.MaskedArray(values, missing)
        return pixels[:, ::-1] if mirrored else pixels

    def render(self, box: Box, factor: int) -> Image.Image:
        """A box, about `factor` times smaller. Averaging follows scaling, so that nodata never
        bleeds into data, and radar gives one picture from power or decibels."""
        averaged = min(factor, _OVERSAMPLING)
        width, height = reduced(box.size, factor)
        require_within(
            self.path, width * height, limits.MAX_IMAGE_PIXELS, "pixels", "Read it by windows."
        )
        image = Image.new("RGB", (width, height))
        # In strips, so that the values in flight stay few.
        rows = max(1, 4 * _CHUNK * _CHUNK // (width * averaged * averaged))
        for top, bottom in pairwise([*range(0, height, rows), height]):
            start, end = top * box.height // height, bottom * box.height // height
            strip = Box(box.x, box.y + start, box.width, end - start)
            samples = width * averaged, (bottom - top) * averaged
            levels = self.rendering.apply(self.read(self.rendering.bands, strip, samples))
            image.paste(Image.fromarray(levels).reduce(averaged), (0, top))
        return image

    def render_onto(self, grid: Grid, size: tuple[int, int]) -> Image.Image:
        """The scene resampled onto another scene's grid, and black where it does not reach."""
        box = self._box_under(grid)
        if box is None:
            raise EvidenceError(self.path, "it does not cover that window of the post image.")
        factor = max(1, min(box.width // size[0], box.height // size[1]))
        planes = np.moveaxis(np.asarray(self.render(box, factor)), 2, 0)
        return Image.merge("RGB", list(map(Image.fromarray, self._warp(planes, box, grid, size))))

    def share_covered(self, grid: Grid) -> float:
        """The share of another scene's grid on which this one has data."""
        box = self._box_under(grid)
        if box is None:
            return 0.0
        size = reduced(box.size, reduction(box.size, _PATCH))
        valid = ~self.read(self.rendering.bands, box, size).mask.all(axis=0, keepdims=True)
        return float(self._warp(np.asarray(valid, np.uint8), box, grid, (_PATCH, _PATCH)).mean())

    def _require_georef(self) -> Georef:
        if self.georef is None:
            raise EvidenceError(self.path, "it has no coordinates to align it by. Give a GeoTIFF.")
        return self.georef

    def _box_under(self, grid: Grid) -> Box | None:
        return self._require_georef().box_under(Georef.of_grid(grid))

    def _warp(
        self, planes: NDArray[np.uint8], box: Box, grid: Grid, size: tuple[int, int]
    ) -> NDArray[np.uint8]:
        """Resample `planes`, which span `box`, to `size` pixels that span `grid`."""
        source, target = self._require_georef(), Georef.of_grid(grid)
        count, rows, columns = planes.shape
        warped = np.zeros((count, size[1], size[0]), np.uint8)
        warp.reproject(
            np.ascontiguousarray(planes),
            warped,
            src_transform=source.transform_of(box)
            @ Affine.scale(box.width / columns, box.height / rows),
            src_crs=source.crs,
            dst_transform=target.transform
            @ Affine.scale(grid.size[0] / size[0], grid.size[1] / size[1]),
            dst_crs=target.crs,
            resampling=Resampling.bilinear,
        )
        return warped

    def _sample(self, bands: tuple[int, ...]) -> Pixels:
        """Evenly spread patches: a decimated read would decompress every tile of a large scene."""

        def spans(length: int) -> list[tuple[int, int]]:
            if length <= _PATCH * _PATCHES_PER_SIDE:
                return [(0, length)]
            starts = np.linspace(0, length - _PATCH, _PATCHES_PER_SIDE)
            return [(int(start), _PATCH) for start in starts]

        patches = [
            self.read(bands, Box(x, y, width, height), (width, height)).reshape(len(bands), 1, -1)
            for (y, height), (x, width) in product(
                spans(self.whole.height), spans(self.whole.width)
            )
        ]
        sample = np.ma.concatenate(patches, axis=2)
        return sample if sample.count() else self._find_data(bands)

    def _find_data(self, bands: tuple[int, ...]) -> Pixels:
        """Some pixels that hold data. Only a scene with none is read to its end."""
        width, height = self.whole.size
        boxes = [Box(width // 2, height // 2, 1, 1)] + [
            Box(x, y, min(_CHUNK, width - x), min(_CHUNK, height - y))
            for y, x in product(range(0, height, _CHUNK), range(0, width, _CHUNK))
        ]
        for box in boxes:
            if (pixels := self.read(bands, box, box.size)).count():
                return pixels
        raise EvidenceError(
            self.path, "every pixel is nodata. Export the scene again, over an area that it covers."
        )

    def describe(self) -> MediaInfo:
        with self._lock:
            self._require_whole()
            self._find_data(choose_bands(self.dataset))
            tags = self.dataset.tags() | self.dataset.tags(ns="IMAGERY")
        tags = {key.upper(): value for key, value in tags.items()}
        sensor = self.rendering.sensor
        is_scene = self.is_scene or sensor == "sar"
        footprint, lon, lat = self.georef.locate(self.whole) if self.georef else (None, None, None)
        return MediaInfo(
            "raster" if is_scene else "image",
            *self.whole.size,
            captured_at=first_time(*map(tags.get, _TIME_TAGS)),
            lon=lon,
            lat=lat,
            footprint=footprint,
            sensor=sensor if is_scene else None,
        )

    def _require_whole(self) -> None:
        """The first and last bands' blocks must all lie within the file."""
        dataset, size = self.dataset, file_version(self.path).size
        rows, columns = -(-np.array(dataset.shape) // dataset.block_shapes[0])
        for band, row, column in product({1, dataset.count}, range(rows), range(columns)):
            offset, length = (
                int(dataset.get_tag_item(f"BLOCK_{item}_{column}_{row}", "TIFF", bidx=band) or 0)
                for item in ("OFFSET", "SIZE")
            )
            if offset + length > size:
                raise damaged(self.path, f"it ends at byte {size:,}, before its last pixels")
        corner = Box(self.whole.width - 1, self.whole.height - 1, 1, 1)
        self.read((dataset.count,), corner, corner.size)


_opening = threading.Lock()
_open_shared = lru_cache(maxsize=8)(lambda version: Raster(version.path))


@contextmanager
def open_raster(path: Path) -> Iterator[Raster]:
    """The last few scenes stay open, so their windows share one stretch and GDAL's block cache."""
    with _gdal(path):
        with _opening:
            raster = _open_shared(file_version(path))
        yield raster


def read_raster(path: Path, region: Crop | Grid | None, short_side: int | None) -> Image.Image:
    with open_raster(path) as raster:
        if region is None:
            return raster.render(raster.whole, reduction(raster.whole.size, short_side))
        if isinstance(region, Grid):
            size = reduced(region.size, reduction(region.size, short_side))
            return raster.render_onto(region, size)
        box = region.within(raster.whole.size)
        if box == region.box:
            return raster.render(box, reduction(box.size, short_side))
        size = reduced(region.box.size, reduction(region.box.size, short_side))
        return raster.render(box, reduction(box.size, min(size))).resize(size)
