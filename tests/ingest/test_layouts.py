import json
import os

import numpy as np
import pytest
from PIL import Image

from groundlink.ingest.pipeline import ingest
from tests.ingest.helpers import counts, write, write_xbd_tile
from tests.samples import write_geotiff, write_photo


def write_mask(path, values):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.resize(np.uint8(values), (32, 32))).save(path)


def test_xbd(store, drive, sql):
    grades = ["no-damage", "no-damage", "minor-damage", "destroyed"]
    labels = write_xbd_tile(drive / "tier3", "hurricane-x_00000001", grades)
    write_xbd_tile(drive / "hold", "nepal_00000002", ["un-classified"])
    write(write_xbd_tile(drive / "test", "nepal_00000003", []), "{cut off")
    assert counts(ingest(store, [drive])) == (2, 0, 0, 1)
    assert sql(
        """select event, hazard, split, label, source_label, rule from assets
           join events using (event) join labels on asset = id and task = 'severity' order by id"""
    ) == [
        ("hurricane-x", "tropical_cyclone", "train", "2", "destroyed", "xbd@1"),
        ("nepal", "flood", "val", None, "un-classified", "xbd@1"),
    ]
    assert sql("select lon, lat from assets")[0] == pytest.approx((10.016, 49.984))
    ((sha256,),) = sql("select sha256 from masks where split = 'train'")
    assert store.objects.path(sha256).read_bytes() == labels.read_bytes()

    status = labels.stat()
    labels.write_bytes(bytes(status.st_size))
    os.utime(labels, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert counts(ingest(store, [drive])) == (0, 0, 2, 1)


def test_a_grade_that_training_would_refuse_fails_at_ingest(store, drive):
    write_xbd_tile(drive, "x_00000001", ["flooded"])
    assert "'flooded' is no grade" in ingest(store, [drive]).failed[0].reason


def test_bright(store, drive, sql):
    tiles = ["bata-explosion_00000001", "ukraine-conflict_00000002"]
    for tile, values in zip(tiles, ([0, 1, 2], [0, 1]), strict=True):
        write_geotiff(drive / "post-event" / f"{tile}_post_disaster.tif", size=(32, 32))
        write_mask(drive / "target" / f"{tile}_building_damage.tif", values)
    write_geotiff(drive / "pre-event" / f"{tiles[0]}_pre_disaster.tif", 1, (32, 32))
    write(drive / "splitname/standard_ML/train_set.txt", *tiles)
    write(drive / "splitname/standard_ML/test_set.txt", tiles[1])
    write(drive / "splitname/dfc25/val_set.txt", tiles[0])
    assert counts(ingest(store, [drive])) == (2, 0, 0, 0)
    assert sql(
        """select hazard, split, listed_splits, pre_sha256 is not null, sensor, label from assets
           join events using (event) join labels on asset = id and task = 'severity' order by id"""
    ) == [
        ("explosion", "train", None, True, "sar", "1"),
        ("armed_conflict", "test", "train and test", False, "sar", "0"),
    ]


def write_change_tiles(folder, *names):
    for name in names:
        for seed, side in enumerate("AB"):
            write_photo(folder / side / name, seed, (32, 32))
        write_mask(folder / "label" / name, [0, 255])


def test_levir_tiles_of_one_scene_are_one_group(store, drive, sql):
    write_change_tiles(drive / "val", "val_2_0000_0000.png", "val_2_0000_0256.png")
    ingest(store, [drive])
    assert sql("select event, source_split, source_group, count(*) from assets group by all") == [
        (None, "val", "levir-cd-val_2", 2)
    ]
    assert sql("select distinct task, taxonomy, split from masks") == [("change", "binary", "val")]
    assert sql("select * from labels") == sql("select * from events") == []


def test_a_war_data_set_is_read_through_its_mapping(store, drive, sql):
    write_change_tiles(drive / "test", "town_3_4.png")
    assert counts(ingest(store, [drive])) == (1, 0, 0, 0)
    assert sql("select * from masks") == []
    rows = ("Value;Category;State", "0;Background;", "255 0 0;Building;No change")
    anyones = write(drive / "mapping.csv", *rows)
    assert "wd-cd.csv" in ingest(store, [drive / "test"], mapping=anyones).skipped[0].reason
    assert sql("select * from labels") == []
    anyones.rename(drive / "wd-cd.csv")
    Image.new("RGB", (32, 32), (0, 255, 0)).save(drive / "test/label/town_3_4.png")
    assert "no known class" in ingest(store, [drive]).failed[0].reason
    Image.new("RGB", (32, 32), (255, 0, 0)).save(drive / "test/label/town_3_4.png")
    ingest(store, [drive], mapping=write(drive.parent / "own.csv", "source_label,label", "x,1"))
    assert sql("select event, source_group from assets") == [(None, "wd-cd-town")]
    assert sql("select split from masks") == [("test",)]
    assert sql("select task, label from usable_labels") == [("type", "armed_conflict")]
    assert json.loads(sql("select classes from masks")[0][0]) == {
        "0": "background",
        "#ff0000": "building/no-change",
    }


def test_crisismmd(store, drive, sql):
    folder = "data_image/x_floods/31_5_2017"
    rows = ["tweet_id\timage_id\timage_damage\ttweet_text\timage_path"]
    for number, damage in enumerate(["mild_damage", "nan", "dont_know_or_cant_judge"]):
        write_photo(drive / folder / f"9_{number}.jpg", number)
        rows.append(f'9\t9_{number}\t{damage}\t"Help" us\t{folder}/9_{number}.jpg')
    table = write(drive / "annotations/x_floods_final_data.tsv", *rows)
    write(drive / "crisismmd_datasplit_all/task_damage_text_img_dev.tsv", "image_id", "9_0")
    assert counts(ingest(store, [drive])) == (3, 0, 0, 0)
    assert counts(ingest(store, [table])) == (0, 0, 3, 0)
    assert sql("select distinct event, text, source_group, posted_on from assets") == [
        ("x_floods", '"Help" us', "tweet-9", "2017-05-31")
    ]
    assert sql("select id, split from assets where split is not null") == [("crisismmd-9_0", "val")]
    assert sql("select label from labels where task = 'severity' order by asset") == [
        ("1",),
        (None,),
    ]


def test_medic_labels_outrank_the_event(store, drive, sql):
    rows = ["image_id\tevent_name\timage_path\tdamage_severity\tdisaster_types"]
    for name, hazard in [
        ("a_flood/1", "landslide"),
        ("a_flood/2", "not_disaster"),
        ("z/3", "fire"),
    ]:
        write_photo(drive / f"data/{name}.jpg")
        rows.append(f"1\tAIDR\tdata/{name}.jpg\tsevere\t{hazard}")
    write(drive / "MEDIC_dev.tsv", *rows)
    assert counts(ingest(store, [drive])) == (3, 0, 0, 0)
    assert sql(
        """select event, split, label from assets
           left join usable_labels on asset = id and task = 'type' order by path"""
    ) == [("a_flood", "val", "landslide"), ("a_flood", "val", None), (None, None, "wildfire")]

    rows = ("source_label,label,task", "Severe,1,", "fire,explosion,type")
    assert ingest(store, [drive], mapping=write(drive / "own.csv", *rows)).updated == 3
    assert sql(
        """select distinct source_label, label, split_part(rule, '@', 1), dataset from labels
           where route = 'mapped' order by all"""
    ) == [
        ("fire", "explosion", "own", "MEDIC"),
        ("landslide", "landslide", "medic", "MEDIC"),
        ("not_disaster", None, "medic", "MEDIC"),
        ("severe", "1", "own", "MEDIC"),
    ]
