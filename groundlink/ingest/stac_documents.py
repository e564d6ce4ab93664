"""The fields of STAC's documents that ingest reads, with the types that the specification gives.

pystac checks none of these types, and reads the collection that an item of STAC 0.9 links to,
wherever that is.
"""

import re
from datetime import datetime
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, Field, model_validator

from groundlink.ingest import web
from groundlink.ingest.values import parse_time

_Time = Annotated[datetime, BeforeValidator(lambda text: parse_time(str(text)))]


class Link(BaseModel):
    rel: str
    href: str


class Asset(BaseModel):
    href: str
    type: str | None = None
    roles: list[str] | None = None


class Properties(BaseModel, extra="allow"):
    time: _Time | None = Field(None, alias="datetime")
    start_datetime: _Time | None = None
    license: str | None = None
    grid_cell: str | None = Field(None, alias="grid:code")


class Provider(BaseModel):
    name: str


class _Linked(BaseModel):
    links: list[Link] = []

    def hrefs(self, *relations: str) -> list[str]:
        return [link.href for link in self.links if link.rel in relations]

    @property
    def home(self) -> str:
        """Where it was published, if it says."""
        return next(iter(self.hrefs("self")), "")


class Item(_Linked):
    id: str = Field(min_length=1)
    collection: str | None = None
    properties: Properties
    assets: dict[str, Asset]

    def image(self) -> Asset | None:
        """The image made for viewing, or else the first that holds the data."""
        ranked: list[tuple[bool, bool, int, Asset]] = []
        for key, asset in self.assets.items():
            roles = {key.lower(), *(asset.roles or ())}
            is_raster = (asset.type or "").startswith(("image/tiff", "image/jp2")) or (
                web.suffix(asset.href) in (".tif", ".tiff", ".jp2")
            )
            if is_raster and not any(re.search("mask|thumbnail|overview", role) for role in roles):
                ranked.append(("visual" not in roles, "data" not in roles, len(ranked), asset))
        return min(ranked)[-1] if ranked else None


class Document(_Linked):
    """A catalogue, a collection, an item, or a FeatureCollection of items."""

    type: str | None = None  # Before STAC 1.0, catalogues and collections had none.
    id: str | None = None
    license: str | None = None
    providers: list[Provider] | None = None
    features: list[Any] = []  # Each is checked alone, so that a bad one costs no other.

    @model_validator(mode="after")
    def _is_stac(self) -> "Document":
        if not (self.id or self.type == "FeatureCollection"):
            raise ValueError("it has no id")
        return self
