"""Maps over HTTP, and in Chromium."""

import io

from PIL import Image
from playwright.sync_api import expect

from groundlink.imagery.model import ModelCard
from groundlink.imagery.stored_maps import save_map
from groundlink.imagery.stored_pairs import stored_pair
from tests.map_samples import store_map

MARKUP = "<img src=x onerror=alert(1)>"
DESTROYED = (0xC8, 0x26, 0x2C)


def test_the_routes(client, built, tmp_path):
    id, scene = store_map(built, tmp_path, event="river-flood")
    assert client.get("/api/maps?event=river-flood").json()["maps"][0]["id"] == id
    assert client.get("/api/maps?event=hill-fire").json() == {"maps": [], "total": 0}
    legend = client.get("/api/map", params={"id": scene}).json()["legend"]
    assert [entry["buildings"] for entry in legend] == [1, 0, 1, 2]
    assert client.get(f"/api/map-file?id={id}").content == built.map_file(id).read_bytes()
    beside = client.get(f"/api/map-evidence?id={id}&lon=20&lat=45").json()
    assert {row["event"] for row in beside["evidence"]} == {"river-flood"}
    tile = f"/api/map-tile?id={id}&level=0&x=0&y=0"
    for refused in (f"{tile}&layer=other", f"/api/map-evidence?id={id}&lon=20"):
        assert client.get(refused).status_code == 400
    assert client.get(tile).headers["content-type"] == "image/webp"
    built.withdraw(scene)
    assert client.get(tile).status_code == client.get(f"/api/map-file?id={id}").status_code == 404


def test_a_map_lies_over_its_scene_beside_the_evidence(page, built, tmp_path):
    card = ModelCard(
        "quick", "small", "xbd", (), "both", (MARKUP,), {"f1_overall": 0.4321}, "run-1"
    )
    middle = [(400, 200, 700, 400, 4)]
    _, scene = store_map(
        built, tmp_path, middle, size=(1100, 600), event="hill-fire", models=[card]
    )
    pair = stored_pair(built._snapshot(), scene)
    save_map(built._store(), "match", tmp_path / "scene-pre.tif", pair, "edges")

    def colour_in_the_middle():
        expect(page.locator(".overlay .leaflet-tile-loaded").first).to_have_css("opacity", "1")
        expect(page.locator(".leaflet-tile:not(.leaflet-tile-loaded)")).to_have_count(0)
        shot = Image.open(io.BytesIO(page.locator(".scene").screenshot())).convert("RGB")
        return shot.getpixel((shot.width // 2, shot.height // 2))

    page.goto("/maps")
    page.get_by_role("link", name=scene).last.click()
    expect(page.locator(".classes")).to_contain_text("destroyed1")
    expect(page.locator(".facts")).to_contain_text(MARKUP)
    expect(page.locator(".facts")).to_contain_text("f1 overall 0.432")
    expect(page.locator(".ground")).to_contain_text("Same event, not same street")
    expect(page.locator(".ground .card").first).to_contain_text("hill-fire")
    page.get_by_label("Opacity").press("End")
    assert colour_in_the_middle() == DESTROYED
    page.get_by_label("Opacity").press("Home")
    after = colour_in_the_middle()
    page.get_by_label("Before").check()
    assert colour_in_the_middle() not in (after, DESTROYED)

    page.get_by_role("link", name="Registration · edges").click()
    expect(page.locator(".facts")).to_contain_text("(edges)")
    assert colour_in_the_middle() != DESTROYED
