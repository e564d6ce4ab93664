import json

import numpy as np
import pytest
import shapely
from PIL import Image

from groundlink.core.errors import EvidenceError
from groundlink.media.masks import IGNORE, rasterise, read_mask
from groundlink.media.xbd import read_xbd_labels
from tests.samples import write_geotiff, write_photo

LABELS = np.array([[0, 1, 2], [2, 0, 1]], np.uint8)
COLOURS = np.array([(0, 0, 0), (0, 255, 0), (255, 0, 0)], np.uint8)


def write_palette(path, indices, colours):
    image = Image.fromarray(indices)
    image.putpalette(np.ravel(colours).tolist())
    image.save(path)
    return path


@pytest.mark.parametrize("classes", [None, {0: 0, 1: 1}, {0: 0, 255: 1}])
def test_binary_masks_agree(tmp_path, classes):
    bits = LABELS.clip(0, 1)
    write_photo(tmp_path / "ones.png", pixels=bits)
    write_photo(tmp_path / "white.png", pixels=bits * 255)
    write_photo(tmp_path / "bilevel.png", pixels=bits.astype(bool))
    write_photo(tmp_path / "rgb.png", pixels=np.dstack([bits * 255] * 3))
    write_palette(tmp_path / "palette.png", 1 - bits, [(255, 255, 255), (0, 0, 0)])
    write_geotiff(tmp_path / "float.tif", pixels=bits.astype(np.float32), nodata=0)
    for path in tmp_path.iterdir():
        mask = read_mask(path, classes)
        assert (mask.dtype, mask.tolist()) == (np.uint8, bits.tolist()), path.name


def test_values_palettes_and_colours_agree(tmp_path):
    by_colour = {tuple(colour): label for label, colour in enumerate(COLOURS.tolist())}
    palette = write_palette(tmp_path / "palette.png", LABELS, COLOURS)
    for path, classes in [
        (write_photo(tmp_path / "ids.png", pixels=LABELS), None),
        (write_photo(tmp_path / "grey.png", pixels=LABELS * 100), {0: 0, 100: 1, 200: 2}),
        (write_photo(tmp_path / "rgb.png", pixels=COLOURS[LABELS]), by_colour),
        (write_geotiff(tmp_path / "rgb.tif", pixels=COLOURS[LABELS]), by_colour),
        (palette, by_colour),
        (palette, None),
    ]:
        assert np.array_equal(read_mask(path, classes), LABELS), path.name


def test_nodata_is_ignored(tmp_path):
    pixels = np.array([[0, 2, -9999, np.nan]], np.float32)
    path = write_geotiff(tmp_path / "a.tif", pixels=pixels, nodata=-9999)
    assert read_mask(path).tolist() == [[0, 2, IGNORE, IGNORE]]


def test_an_unmapped_value_is_named(tmp_path):
    with pytest.raises(EvidenceError, match="holds 2,"):
        read_mask(write_photo(tmp_path / "a.png", pixels=LABELS), {0: 0, 1: 1})
    with pytest.raises(EvidenceError, match=r"holds \(0, 255, 0\)"):
        read_mask(write_photo(tmp_path / "b.png", pixels=COLOURS[LABELS]))


def test_polygons_keep_their_holes():
    ring = shapely.box(0, 0, 3, 3) - shapely.box(1, 1, 2, 2)
    assert rasterise([(ring, 2)], 4, 3).tolist() == [[2, 2, 2, 0], [2, 0, 2, 0], [2, 2, 2, 0]]
    assert not rasterise([], 4, 3).any()


def test_xbd_buildings_are_rasterised(tmp_path):
    kinds = [{}, {"subtype": "destroyed"}, {"subtype": "un-classified"}]
    buildings = [
        {"properties": kind, "wkt": shapely.box(2 * x, 0, 2 * x + 2, 2).wkt}
        for x, kind in enumerate(kinds)
    ]
    path = tmp_path / "a.json"
    text = json.dumps({"metadata": {"width": 8, "height": 2}, "features": {"xy": buildings}})
    path.write_text(text)
    assert read_xbd_labels(path).tolist() == [[1, 1, 4, 4, IGNORE, IGNORE, 0, 0]] * 2
    assert read_xbd_labels(path, size=(4, 1)).tolist() == [[1, 4, IGNORE, 0]]
    path.write_text(text.replace("destroyed", "flooded"))
    with pytest.raises(EvidenceError, match="flooded"):
        read_xbd_labels(path)
