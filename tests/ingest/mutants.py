"""Small sound sources of every format that we parse, and seeded ways of spoiling them."""

import copy
import csv
import io
import json
import re
import zipfile
from datetime import UTC, datetime

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from tests.ingest.helpers import SRT, write, write_collection, write_item, write_xbd_tile
from tests.samples import write_audio, write_geotiff, write_pdf, write_photo, write_video

# None is a whole address: nothing here may lead to a host.
TEXTS = (
    *("", " ", "\0", "a\0b", "'", '"', "`", "\\", "{}", "[", "#", "%", "..", "/", "~", "\n", "\r"),
    *("-1", "0", "1e999", "nan", "-inf", "9" * 400, "٣", "²", "1,5", "3°99'", "1 2", "0 0 0 1e999"),
    *("0001-01-01T00:00+23:00", "9999-12-31T23:59-23:00", "2024-02-30", "1:1:1e999", "1/1/1 +99"),
    *("x" * 300, "é" * 5000, "😀", "\ud83d", "İ", "[" * 3000, '["\\ud83d"]', "http://[", "file://"),
    *("path", "text", "id", "rowid", "_rowid", "ID", "a.png", "r#passage1", "video", "satellite"),
    *("POINT (1 1)", "POLYGON EMPTY", "POLYGON ((0 0, 1e308 0, 1e308 1e308, 0 0))"),
    *("POLYGON ((0 0, nan 0, inf 1, 0 0))", "CIRCULARSTRING (0 0, 1 1, 2 0)"),
)
VALUES = (None, True, 0, -1, 1.5, 1e308, 10**30, float("nan"), [], {}, [[]], [None], {"a": 1})
MANIFEST = [
    ["id", "path", "event", "text", "severity", "split", "captured_at", "lon", "lat", "depth"],
    ["p", "a.png", "flood-1", "Café, shut", "2", "val", "14/03/2024 10:30", "3°30'W", "40", "1.5"],
    ["t", "", "flood-1", "Water", "minor", "", "2024-03-05", "", "", "2"],
    ["r", "r.md", "", "", "", "", "", "", "", ""],
]
EVENTS = [
    ["event", "hazard", "aliases", "start", "end", "lon", "lat", "radius_km", "note"],
    ["harvey", "hurricane", "Houston;Texas", "2017-08-25", "2017-09-02", "-95", "29", "400", "x"],
]
FEED = """<?xml version="1.0" encoding="utf-8"?>
<rss xmlns:gdacs="http://www.gdacs.org" xmlns:geo="http://www.w3.org/2003/01/geo/wgs84_pos#">
<channel><item><guid>TC1</guid><gdacs:eventtype>TC</gdacs:eventtype><title>Storm</title>
<gdacs:fromdate>Sun, 29 Dec 2019 12:00:00 GMT</gdacs:fromdate><gdacs:bbox>55 81 -46 -20</gdacs:bbox>
<geo:Point><geo:lat>-33</geo:lat><geo:long>68</geo:long></geo:Point></item></channel></rss>"""
VTT = "WEBVTT\n\n00:01.000 --> 00:02.000\n<b>The river</b>\n\n00:02.000 --> 00:03.000\nrose"
RING = [[15.0001, 36.1444], [15.0003, 36.1444], [15.0003, 36.1446], [15.0001, 36.1444]]
LAYER = {
    "type": "FeatureCollection",
    "crs": {"type": "name", "properties": {"name": "urn:ogc:def:crs:OGC:1.3:CRS84"}},
    "features": [
        {
            "type": "Feature",
            "properties": {"damage": "destroyed"},
            "geometry": {"type": "Polygon", "coordinates": [RING]},
        }
    ],
}


def encoded(text):
    return text.encode(errors="surrogatepass")


def delimited(rows, delimiter=","):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows(rows)
    return encoded(text.getvalue())


def spoil_bytes(content, random):
    """Most formats keep their structure near one end."""
    spoilt = bytearray(content)
    for _ in range(random.choice((1, 1, 2, 5))):
        reach = random.choice((min(400, len(spoilt)), len(spoilt)))
        at = random.choice((1, 1, -1)) * random.randrange(reach) % len(spoilt)
        new = random.choice((random.randbytes(1), b"\0", b"\xff", b"\x7f\xff\xff\xff", bytes(4)))
        spoilt[at : at + len(new)] = new
    return bytes(spoilt[: random.randrange(len(spoilt))] if random.random() < 0.05 else spoilt)


def spoil_cells(content, random):
    delimiter = "\t" if b"\t" in content else ","
    rows = list(csv.reader(io.StringIO(content.decode()), delimiter=delimiter))
    for row in random.choices(rows, k=2):
        row[random.randrange(len(row))] = random.choice(TEXTS)
    return delimited(rows, delimiter)


def spoil_json(content, random):
    def places(node):
        for key in node if isinstance(node, dict) else range(len(node)):
            yield node, key
            if isinstance(node[key], dict | list):
                yield from places(node[key])

    documents = [json.loads(line) for line in content.splitlines()]
    node, key = random.choice(list(places(documents)))
    value = node.pop(key) if isinstance(node, dict) and random.random() < 0.2 else node
    if value is node:
        node[key] = copy.deepcopy(random.choice(random.choice((TEXTS, VALUES))))
    elif random.random() < 0.5:
        node[random.choice(TEXTS)] = value
    return "\n".join(map(json.dumps, documents)).encode()


def spoil_words(content, random):
    """An element's text, an attribute's value or a number."""
    word = random.choice(list(re.finditer(rb'(?<=>)[^<\n]+|(?<==")[^"]+|\d+', content)))
    new = random.choice((*TEXTS, "99999999999", "1048576", "XFD1048576", "A1:XFD1048576"))
    return content[: word.start()] + encoded(new) + content[word.end() :]


def spoil_sheet(content, random):
    spoilt = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(content)) as old, zipfile.ZipFile(spoilt, "w") as new:
        chosen = random.choice(["sheet1", "sheet1", "sheet1", "workbook.xml", "styles"])
        for name in old.namelist():
            part = old.read(name)
            new.writestr(name, spoil_words(part, random) if chosen in name else part)
    return spoilt.getvalue()


def write_sources(root):
    """Each sample's file, in a folder of its own under `root`, and what spoils its structure."""
    records = [dict(zip(MANIFEST[0], row, strict=True)) for row in MANIFEST[1:]]
    now = datetime(2024, 3, 14, tzinfo=UTC)
    samples = {}

    def add(name, file, spoil=spoil_bytes):
        samples[name] = (root / name / file, spoil)
        samples[name][0].parent.mkdir(parents=True, exist_ok=True)
        return samples[name][0]

    def manifest(suffix, spoil):
        write_photo(root / suffix / "a.png", size=(8, 8))
        write(root / suffix / "r.md", "A report.")
        return add(suffix, f"m.{suffix}", spoil)

    def labelled(name, file, spoil=spoil_bytes):
        write_geotiff(root / name / "s.tif")
        write(root / name / "m.csv", "path,mask_path,mask_taxonomy", f"s.tif,{file},xbd")
        return add(name, file, spoil)

    manifest("csv", spoil_cells).write_bytes(delimited(MANIFEST))
    write(manifest("jsonl", spoil_json), *map(json.dumps, records))
    typed = [record | {"captured_at": now, "tags": ["a"]} for record in records]
    pq.write_table(pa.Table.from_pylist(typed), manifest("parquet", spoil_bytes), compression=None)
    book = openpyxl.Workbook()
    for row in (*MANIFEST, ["d", None, None, "Dated", 1, None, now.date()]):
        book.active.append(row)
    book.active.merge_cells("C2:C3")
    book.save(manifest("xlsx", spoil_sheet))
    add("events", "events.csv", spoil_cells).write_bytes(delimited(EVENTS))
    write(add("feed", "rss.xml", spoil_words), FEED)
    for name in ("item", "collection"):
        add(name, f"{name}.json", spoil_json)
        write_item(root / name / "item.json", write_geotiff(root / name / "s.tif").name)
        write_collection(root / name, "./item.json")
    write(add("srt", "a.srt", spoil_words), SRT)
    write(add("vtt", "a.vtt", spoil_words), VTT)
    add("xbd", "labels/x_00000001_post_disaster.json", spoil_json)
    write_xbd_tile(root / "xbd", "x_00000001", ["destroyed", "no-damage"])
    for name, file in [("medic", "MEDIC_dev.tsv"), ("crisismmd", "annotations/x_final_data.tsv")]:
        write_photo(root / name / "a.png", size=(8, 8))
        columns = "image_id\timage_path\ttweet_text\timage_damage\tdisaster_types"
        write(add(name, file, spoil_cells), columns, "1_0\ta.png\tHelp\tmild_damage\tflood")
    write(labelled("geojson", "l.geojson", spoil_json), json.dumps(LAYER))
    for name, file in [("gpkg", "l.gpkg"), *((s, f"l.{s}") for s in ("shp", "dbf", "prj"))]:
        _write_layer(labelled(name, file if name == "gpkg" else "l.shp"))
        add(name, file, spoil_words if name == "prj" else spoil_bytes)
    grades = np.resize(np.uint8([0, 1, 4]), (64, 64))
    Image.fromarray(grades).save(labelled("mask", "k.png"))
    write_geotiff(labelled("geomask", "k.tif"), pixels=grades, nodata=255)
    for suffix in ("jpg", "png", "webp", "tif"):
        write_photo(add(suffix, f"a.{suffix}"), size=(8, 8), lon=-3.5, lat=40, taken=now)
    levels = np.arange(768, dtype=np.float32).reshape(16, 16, 3)
    write_geotiff(add("geotiff", "a.tif"), pixels=levels, nodata=0, tags={"DATE": "2024-03-14"})
    for suffix in ("mp4", "mkv", "ts"):
        write_video(add(suffix, f"a.{suffix}"), 0.6, size=(16, 16))
    write_audio(add("wav", "a.wav"), 0.1)
    write_pdf(add("pdf", "a.pdf"), ["The bridge is gone."])
    return samples


def _write_layer(path):
    import pyogrio
    import shapely

    outlines, grades = [shapely.Polygon(RING).wkb], [np.array(["destroyed"], object)]
    outlines = np.array(outlines, object)
    pyogrio.raw.write(path, outlines, grades, ["damage"], geometry_type="Polygon", crs="EPSG:4326")


def spoilt(content, spoil, random):
    return (spoil if random.random() < 0.8 else spoil_bytes)(content, random)
