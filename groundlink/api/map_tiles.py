"""Stored maps and their scenes, as tiles for the workbench."""

from pathlib import Path

from groundlink.api.browsing import Browsing
from groundlink.api.map_browsing import find_map
from groundlink.core.errors import UsageError, one_of

LAYERS = ("map", "post", "pre")


class MapTiles(Browsing):
    def map_tile(self, id: str, layer: str, level: int, x: int, y: int) -> bytes:
        """A WebP of the "map", or of its "post" or "pre" image on the map's grid.

        It has 512 pixels a side, each of which spans 2^`level` of the map's.
        """
        from groundlink.imagery.map_tiles import MapTile, class_tile, picture_tile
        from groundlink.imagery.stored_pairs import stored_pair

        layer, tile = one_of(layer, LAYERS, "layer"), MapTile(level, x, y)
        catalogue = self._catalogue()
        row = find_map(catalogue.snapshot, id)

        def draw(raster: Path) -> bytes:
            if layer == "map" and row["kind"] != "match":
                return class_tile(raster, row["legend"], tile)
            images: dict[str, Path | None] = {"map": raster}
            if layer != "map" and row["asset"]:
                pair = stored_pair(catalogue.snapshot, row["asset"])
                images["pre"], images["post"] = pair.files(catalogue.snapshot)
            if (image := images.get(layer)) is None:
                raise UsageError(f"The store has no {layer} image for {row['id']!r}.")
            return picture_tile(image, raster, tile)

        file = {"id": row["id"], "sha256": row["sha256"], "part": "", "path": "", "linked": False}
        return self._rendition(catalogue, file, (layer, tile), draw)
