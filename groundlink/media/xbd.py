"""xBD's label files: a tile's buildings, in pixels and in degrees, with their grades."""

from pathlib import Path
from typing import Annotated, Any

import numpy as np
import shapely
from pydantic import AliasPath, BaseModel, BeforeValidator, Field, PositiveInt
from rasterio import CRS

from groundlink.media.files import StrPath, read_text
from groundlink.media.georef import LON_LAT, Georef, fit_affine
from groundlink.media.json_files import following
from groundlink.media.limits import MAX_IMAGE_PIXELS, MAX_SCENE_SIDE, require_within
from groundlink.media.masks import IGNORE, Mask, rasterise

_CLASSES = {
    "no-damage": 1,
    "minor-damage": 2,
    "major-damage": 3,
    "destroyed": 4,
    "un-classified": IGNORE,
}
_MAX_MISFIT_PIXELS = 5


def _outline(wkt: Any) -> shapely.Geometry:
    try:
        shape = shapely.from_wkt(str(wkt))
    except (shapely.errors.ShapelyError, NotImplementedError) as error:
        raise ValueError("this is no polygon") from error
    if not (np.abs(shapely.get_coordinates(shape)) <= MAX_SCENE_SIDE).all():
        raise ValueError("the polygon lies far off the tile")
    return shape


def _grade(word: Any) -> str:
    if str(word) not in _CLASSES:
        raise ValueError(f"{word!r} is no grade")
    return word


class Building(BaseModel, arbitrary_types_allowed=True):
    outline: Annotated[shapely.Geometry, BeforeValidator(_outline)] = Field(alias="wkt")
    uid: str | None = Field(None, validation_alias=AliasPath("properties", "uid"))
    # A pre image's buildings have no grade.
    grade: Annotated[str | None, BeforeValidator(_grade)] = Field(
        None, validation_alias=AliasPath("properties", "subtype")
    )


class _Metadata(BaseModel):
    width: PositiveInt = 1024
    height: PositiveInt = 1024
    capture_date: str | None = None
    disaster_type: str | None = None


class XbdLabels(BaseModel):
    metadata: _Metadata = _Metadata()
    in_pixels: list[Building] = Field(validation_alias=AliasPath("features", "xy"))
    in_degrees: list[Building] = Field([], validation_alias=AliasPath("features", "lng_lat"))

    @classmethod
    def read(cls, path: Path) -> "XbdLabels":
        with following("xBD's label format", path):
            labels = cls.model_validate_json(read_text(path))
        pixels = labels.size[0] * labels.size[1]
        require_within(path, pixels, MAX_IMAGE_PIXELS, "pixels", "Correct its metadata.")
        return labels

    @property
    def size(self) -> tuple[int, int]:
        return self.metadata.width, self.metadata.height

    def georef(self) -> Georef | None:
        """The PNGs have no coordinates, but each building is given in pixels and in degrees."""
        twins = {building.uid: building.outline for building in self.in_degrees}
        outlines = [
            [shapely.get_coordinates(shape) for shape in (building.outline, twins[building.uid])]
            for building in self.in_pixels
            if building.uid and building.uid in twins
        ]
        outlines = [pair for pair in outlines if len(pair[0]) == len(pair[1]) > 0]
        if not outlines:
            return None
        pixels, degrees = (np.concatenate(side).T for side in zip(*outlines, strict=True))
        if np.linalg.matrix_rank(pixels - pixels[:, :1]) < 2:
            return None
        transform = fit_affine(pixels, degrees)
        misfit = np.abs(np.array(transform @ tuple(pixels)) - degrees).mean()
        pixel_size = np.abs(transform.column_vectors[:2]).max()
        if transform.is_degenerate or misfit >= _MAX_MISFIT_PIXELS * pixel_size:
            return None
        return Georef(CRS.from_string(LON_LAT), transform, self.size)


def read_xbd_labels(path: StrPath, size: tuple[int, int] | None = None) -> Mask:
    """An xBD label file as class ids, on 0. A pre file's buildings are all 1.

    `size` is the (width, height) of the image, if it was resized after it was labelled.
    """
    labels = XbdLabels.read(Path(path))
    width, height = size or labels.size
    require_within(Path(path), width * height, MAX_IMAGE_PIXELS, "pixels", "Cut it into tiles.")
    scale = np.divide((width, height), labels.size)
    shapes = [
        (shapely.transform(b.outline, lambda xy: xy * scale), _CLASSES[b.grade or "no-damage"])
        for b in labels.in_pixels
    ]
    return rasterise(shapes, width, height)
