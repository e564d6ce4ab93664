import json
import os

from tests.samples import write_photo

SRT = (
    "1\n00:00:01,000 --> 00:00:02,000\nThe river\n\n2\n00:00:02,000 --> 00:00:04,000\nhas burst.\n"
)


def write(path, *lines):
    """Write lines, with a time of change that differs from the last however soon it comes."""
    before = path.stat().st_mtime_ns if path.exists() else None
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join(lines) + "\n", encoding="utf-8")
    if before is not None:
        os.utime(path, ns=(before + 10**9, before + 10**9))
    return path


def counts(report):
    return report.added, report.updated, report.unchanged, len(report.failed)


def write_item(path, href, time="2024-03-14T10:00:00Z", home=None):
    item = {
        "type": "Feature",
        "stac_version": "1.0.0",
        "id": path.stem,
        "geometry": None,
        "properties": {"datetime": time, "grid:code": "cell-1"},
        "links": [{"rel": "self", "href": home}] if home else [],
        "assets": {
            "pan": {"href": "./pan.tif", "type": "image/tiff", "roles": ["data"]},
            "visual": {"href": href, "type": "image/tiff", "roles": ["visual"]},
        },
    }
    return write(path, json.dumps(item))


def write_collection(folder, *hrefs):
    collection = {
        "type": "Collection",
        "stac_version": "1.0.0",
        "id": "Kenya-Flooding",
        "description": "Generated",
        "license": "CC-BY-4.0",
        "extent": {"spatial": {"bbox": [[0, 0, 1, 1]]}, "temporal": {"interval": [[None, None]]}},
        "links": [{"rel": "item", "href": href} for href in (*hrefs, "./collection.json")],
    }
    return write(folder / "collection.json", json.dumps(collection))


def write_xbd_tile(folder, tile, grades):
    def polygon(number, place):
        corners = [(0, 0), (4, 0), (4, 4), (0, 0)]
        points = (place(x + 8 * number, y + 3 * number) for x, y in corners)
        return f"POLYGON (({', '.join(f'{x} {y}' for x, y in points)}))"

    places = {"xy": lambda x, y: (x, y), "lng_lat": lambda x, y: (10 + x / 1e3, 50 - y / 1e3)}
    features = {
        name: [
            {"properties": {"subtype": grade, "uid": str(n)}, "wkt": polygon(n, place)}
            for n, grade in enumerate(grades)
        ]
        for name, place in places.items()
    }
    about = {"capture_date": "2018-10-13T16:48:15.000Z", "width": 32, "height": 32}
    for seed, moment in enumerate(("pre", "post")):
        write_photo(folder / "images" / f"{tile}_{moment}_disaster.png", seed, (32, 32))
    document = {"features": features, "metadata": about | {"disaster_type": "flooding"}}
    return write(folder / "labels" / f"{tile}_post_disaster.json", json.dumps(document))
