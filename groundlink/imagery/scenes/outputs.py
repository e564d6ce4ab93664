"""Maps as Cloud Optimized GeoTIFFs, written by windows and put in place when whole."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import rasterio
import rasterio.shutil
from rasterio._err import CPLE_BaseError
from rasterio.io import DatasetWriter
from rasterio.windows import Window

from groundlink.core.drafts import replacing
from groundlink.core.errors import UsageError
from groundlink.media.files import StrPath
from groundlink.media.georef import Georef
from groundlink.media.masks import IGNORE, Colour, Mask
from groundlink.media.parts import Box

NODATA = IGNORE
# Where an image is black and does not declare it. The map does likewise: it holds 0, under a mask.
FILL = NODATA - 1

_DRAFT = {
    "tiled": True,
    "blockxsize": 512,
    "blockysize": 512,
    "interleave": "band",
    "bigtiff": "if_safer",
    "compress": "zstd",
    "zstd_level": 1,
}
_COG = {"compress": "deflate", "level": 3, "bigtiff": "if_safer"}
# A GIS leaves these beside a raster, and would show them in place of the next one of that name.
_SIDECARS = (".aux.xml", ".ovr", ".msk")


def require_new(out: StrPath, inputs: Iterable[StrPath | None]) -> None:
    """Refuse an output that is one of the inputs, under any of its names."""
    path = Path(out)
    if path.is_dir():
        raise UsageError(f"{out}: this is a folder. Name a file to write.")
    for given in inputs:
        if given and path.exists() and Path(given).exists() and path.samefile(given):
            raise UsageError(f"{out}: writing this would replace an input. Choose another name.")


@contextmanager
def writing_cog(
    out: StrPath,
    size: tuple[int, int],
    georef: Georef | None,
    bands: int,
    dtype: str,
    resampling: str,
    **profile: Any,
) -> Iterator[DatasetWriter]:
    """A raster to fill by windows. `resampling` is that of its overviews."""
    if georef:
        points = list(georef.control_points)
        profile |= {"gcps": points} if points else {"transform": georef.transform}
        profile["crs"] = georef.crs
    with (
        replacing(out, CPLE_BaseError) as draft,
        rasterio.Env(GDAL_PAM_ENABLED="NO", GDAL_TIFF_INTERNAL_MASK="YES"),
    ):
        # GDAL makes a COG only as a copy of a finished raster.
        tiled = draft.with_name(f"{draft.name}.tiled")
        profile |= _DRAFT
        with rasterio.open(tiled, "w+", "GTiff", *size, bands, dtype=dtype, **profile) as dataset:
            yield dataset
        rasterio.shutil.copy(tiled, draft, "COG", resampling=resampling, **_COG)
        for suffix in _SIDECARS:
            Path(f"{Path(out)}{suffix}").unlink(missing_ok=True)


@contextmanager
def writing_classes(
    out: StrPath,
    size: tuple[int, int],
    georef: Georef | None,
    colours: Sequence[Colour],
    tags: Mapping[str, Any],
    masks_fill: bool = False,
) -> Iterator[Callable[[Box, Mask], None]]:
    """Yields a function that writes a box of class ids. What is never written is NODATA.

    `colours` are by class id. With `masks_fill`, the value FILL is no class.
    """
    with writing_cog(out, size, georef, 1, "uint8", "nearest", nodata=NODATA) as dataset:
        dataset.write_colormap(1, dict(enumerate(colours)))
        has_fill = False

        def write(box: Box, classes: Mask) -> None:
            nonlocal has_fill
            has_fill |= masks_fill and bool((classes == FILL).any())
            dataset.write(classes, 1, window=Window(*box))

        yield write
        if has_fill:
            _mask_fill(dataset)
        dataset.update_tags(**as_text(tags))


def _mask_fill(dataset: DatasetWriter) -> None:
    """GDAL takes a mask in place of the nodata value, so it covers both."""
    for _, window in dataset.block_windows(1):
        classes = dataset.read(1, window=window)
        dataset.write_mask(classes < FILL, window)
        if (fill := classes == FILL).any():
            dataset.write(classes * ~fill, 1, window=window)


def as_text(tags: Mapping[str, Any]) -> dict[str, str]:
    """GDAL's metadata is text, so any other value becomes JSON."""
    return {
        name: value if isinstance(value, str) else json.dumps(value) for name, value in tags.items()
    }
