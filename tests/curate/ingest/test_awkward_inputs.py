import base64
from pathlib import Path

import pillow_heif
import pytest

from fireds.curate.ingest import ingest
from tests.curate.ingest.builders import (
    BOX,
    NAMES,
    PICTURE,
    ROW,
    boxes,
    coco,
    findings,
    images,
    kinds,
    labelme,
    picture,
    states,
    voc,
    write,
    yolo,
)

pillow_heif.register_heif_opener()

BBOX = [80, 40, 40, 20]
CVAT = (
    '<annotations><version>1.1</version><image id="0" name="a.jpg" width="200" height="100">'
    '<box label="fire" xtl="80" ytl="40" xbr="120" ybr="60"/></image></annotations>'
)

ONE_CLEAN_BOX = {
    "yolo": {"a.txt": ROW, **NAMES},
    "bom, crlf, tabs, blank lines": {"a.txt": "\ufeff\r\n0\t0.5\t0.5 0.2  0.2\r\n\r\n", **NAMES},
    "decimal class": {"a.txt": "0.0 0.5 0.5 0.2 0.2", **NAMES},
    "decimal commas": {"a.txt": "0 0,5 0,5 0,2 0,2", **NAMES},
    "comma separated": {"a.txt": "0,0.5,0.5,0.2,0.2", **NAMES},
    "score": {"a.txt": "0 0.5 0.5 0.2 0.2 0.93", **NAMES},
    "polygon": {"a.txt": "0 0.4 0.4 0.6 0.45 0.5 0.6", **NAMES},
    "classes.txt": {"a.txt": ROW, "classes.txt": "Flames\n"},
    "clutter": {"a.txt": ROW, **NAMES, "__MACOSX/a.jpg": "x", "._a.jpg": "x", "Thumbs.db": "x"},
    "coco stub": {"a.txt": ROW, **NAMES, "coco.json": coco([])},
    "coco ids from 0": {"c.json": coco([(0, BBOX)], {0: "fire", 1: "smoke"})},
    "coco ids 3 and 13": {"c.json": coco([(13, BBOX)], {3: "smoke", 13: "FIRE"})},
    "coco parent category": {"c.json": coco([(1, BBOX)], {0: "fire-things", 1: "fire"})},
    "coco string ids": {"c.json": coco([(1, BBOX)], image_id="first")},
    "coco windows path": {"c.json": coco([(1, BBOX)], file_name="C:\\data\\set\\a.jpg")},
    "voc without size": {"a.xml": voc(("fire", *BOX), size=None)},
    "voc of size 0": {"a.xml": voc(("fire", *BOX), size=(0, 0))},
    "voc wrong filename": {"a.xml": voc(("fire", *BOX), filename="b.jpg")},
    "voc decimals": {"a.xml": voc(("fire", *map(float, BOX)))},
    "labelme backwards": {"a.json": labelme([[120, 60], [80, 40]])},
    "labelme four points": {"a.json": labelme([[80, 40], [120, 40], [120, 60], [80, 60]])},
    "labelme polygon": {"a.json": labelme([[80, 40], [120, 45], [100, 60]], "polygon")},
    "cvat": {"annotations.xml": CVAT},
}


@pytest.mark.parametrize("case", ONE_CLEAN_BOX)
def test_gives_the_same_as_a_clean_file(workspace, tmp_path, case):
    ingest(workspace, write(tmp_path / "set", {"a.jpg": PICTURE, **ONE_CLEAN_BOX[case]}))
    assert states(workspace) == {"a.jpg": "positive"}
    assert boxes(workspace) == {"a.jpg": [("fire", *BOX)]}
    assert kinds(workspace) == []


@pytest.mark.parametrize(
    ("labels", "box", "expected_kinds"),
    [
        ({"c.json": coco([(1, [10, 20, 30, 40])], size=(100, 200))}, (10, 20, 40, 60), []),
        ({"c.json": coco([(1, [10, 20, 30, 40])], size=(200, 100))}, (40, 10, 80, 40), ["turned-boxes"]),
        ({"a.txt": "0 0.25 0.2 0.3 0.2", **NAMES}, (10, 20, 40, 60), []),
    ],
)
def test_boxes_are_in_pixels_of_the_upright_image(workspace, tmp_path, labels, box, expected_kinds):
    ingest(workspace, write(tmp_path / "set", {"a.jpg": picture(orientation=6), **labels}))
    assert images(workspace)[["width", "height", "orientation"]].values.tolist() == [[100, 200, 6]]
    assert boxes(workspace) == {"a.jpg": [("fire", *box)]}
    assert kinds(workspace) == expected_kinds


def test_repairs_are_findings_with_path_and_line(workspace, tmp_path):
    rows = ROW + "1 0.95 0.5 0.2 0.2\n0 0.5 0.5 0 0.2\n" + ROW + "nonsense\n1 0.1 0.1 0.2 0.1 0.2 0.3\n"
    folder = yolo(tmp_path / "set", {"a": rows})
    ingest(workspace, folder)
    assert boxes(workspace) == {
        "images/a.jpg": [("fire", *BOX), ("smoke", 170, 40, 200, 60), ("smoke", 20, 10, 40, 30)]
    }
    found = findings(workspace)
    assert set(found["path"]) == {str(folder / "labels" / "a.txt")}
    assert found[["line", "kind"]].values.tolist() == [
        [2, "clipped-box"],
        [3, "empty-box"],
        [4, "duplicate-box"],
        [5, "bad-row"],
    ]


def test_images_that_share_a_stem(workspace, tmp_path):
    files = dict.fromkeys(["a.jpg", "a.png", "x/0.jpg", "y/0.jpg", "b.webp.jpg"], PICTURE)
    labels = {"a.txt": ROW, "x/0.txt": ROW, "y/0.txt": "", "b.webp.txt": ROW}
    ingest(workspace, write(tmp_path / "set", files | labels), classes=["fire"])
    assert images(workspace)["id"].nunique() == 5
    assert set(boxes(workspace)) == {"a.jpg", "a.png", "x/0.jpg", "b.webp.jpg"}
    assert kinds(workspace) == ["shared-label"]


def test_labelme_circles_and_embedded_pictures(workspace, tmp_path):
    content = picture(file_format="PNG")
    circle = labelme([[100, 50], [106, 58]], "circle", imageData=base64.b64encode(content).decode())
    folder = write(tmp_path / "set", {"a.json": circle, "b.json": circle | {"imageData": "not base 64"}})
    ingest(workspace, folder)
    assert boxes(workspace) == {"a.png": [("fire", 90, 40, 110, 60)]}
    assert (workspace.root / images(workspace)["root"][0] / "a.png").read_bytes() == content
    assert findings(workspace)[["path", "kind"]].values.tolist() == [[str(folder / "b.json"), "unreadable-image"]]


def test_a_data_yaml_with_wrong_paths_gives_the_folders_that_are_there(workspace, tmp_path):
    ran = tmp_path / "ran"
    description = f"path: /gone\ntrain: x/train\nval: ../v\ntest: t\nnames: [fire]\ndownload: touch {ran}"
    yolo(tmp_path / "set/train", {"a": ROW}, {})
    yolo(tmp_path / "set/valid", {"b": ROW}, {})
    ingest(workspace, write(tmp_path / "set", {"data.yaml": description}) / "data.yaml")
    assert images(workspace)["official_split"].tolist() == ["train", "val"]
    assert not ran.exists()


def test_of_two_formats_one_is_read_and_the_other_can_be_chosen(cli, workspace, tmp_path):
    folder = write(tmp_path / "set", {"a.jpg": PICTURE, "a.txt": ROW, "a.xml": voc(("smoke", 1, 2, 30, 40)), **NAMES})
    assert "--label-format voc" in cli("ingest", folder).text
    assert boxes(workspace) == {"a.jpg": [("fire", *BOX)]}
    cli("ingest", folder, "--label-format", "voc")
    assert boxes(workspace) == {"a.jpg": [("smoke", 1, 2, 30, 40)]}


def test_odd_pictures_are_read_and_broken_ones_are_findings(workspace, tmp_path):
    readable = {
        "png.jpg": picture(1, file_format="PNG", mode="RGBA"),
        "gif.jpg": picture(2, file_format="GIF", mode="P"),
        "UPPER.JPG": picture(3, mode="L"),
        "cmyk.jpeg": picture(4, mode="CMYK"),
        "a.webp": picture(5, file_format="WEBP"),
        "b.tif": picture(6, file_format="TIFF"),
        "c.HEIC": picture(7, file_format="HEIF"),
        "no-end.jpg": picture(8)[:-2],
        "50% smoke & 火 불.jpg": picture(9),
    }
    broken = {"cut.jpg": picture(10)[:2000], "empty.jpg": b"", "orphan.txt": ROW}
    ingest(workspace, write(tmp_path / "set", readable | broken | NAMES))
    found = images(workspace)
    assert set(found["relative_path"]) == set(readable)
    assert set(zip(found["width"], found["height"], strict=True)) == {(200, 100)}
    assert {Path(path).name for path in findings(workspace)["path"]} == set(broken)


@pytest.mark.parametrize(
    "labels", [{"a.txt": ""}, {"a.xml": voc()}, {"c.json": coco([])}, {"a.xml": voc(("person", *BOX))}]
)
def test_negative_is_what_someone_said_and_unlabelled_is_the_rest(workspace, tmp_path, labels):
    folder = write(tmp_path / "set", {"a.jpg": PICTURE, "b.jpg": PICTURE, **labels})
    ingest(workspace, folder, class_map={"person": "drop"})
    assert states(workspace) == {"a.jpg": "negative", "b.jpg": "unlabelled"}
    ingest(workspace, folder, unlabelled="negative")
    assert set(states(workspace).values()) == {"negative"}


@pytest.mark.parametrize(
    ("labels", "other"),
    [
        ({"a.txt": "0 0.5 what", **NAMES}, "negative"),
        ({"a.xml": "<annotation><object>"}, "negative"),
        ({"a.xml": voc(("person", *BOX), ("fire", 5, 5, 5, 9))}, "negative"),
        ({"coco.json": '{"images": ['}, "unlabelled"),
    ],
)
def test_labels_that_cannot_be_used_never_make_a_negative(workspace, tmp_path, labels, other):
    folder = write(tmp_path / "set", {"a.jpg": PICTURE, "b.jpg": PICTURE, **labels})
    ingest(workspace, folder, unlabelled="negative", class_map={"person": "drop"})
    assert states(workspace) == {"a.jpg": "unlabelled", "b.jpg": other}
    assert kinds(workspace)


def test_an_image_whose_only_box_has_no_area_is_never_a_negative(cli, workspace, tmp_path):
    root = write(tmp_path / "set", {"train/images/WEB00001.jpg": PICTURE, "train/labels/WEB00001.txt": "1 .5 .5 0 0"})
    assert "0 is smoke, 1 is fire" in cli("ingest", root, "--unlabelled", "negative").err
    assert images(workspace)["label_state"].tolist() == ["unlabelled"]
    assert "counts as unlabelled" in findings(workspace)["message"].item()


def test_predictions_that_ultralytics_left_in_a_dataset_are_not_its_labels(workspace, tmp_path):
    left = {"runs/detect/predict/a.jpg": PICTURE, "runs/detect/predict/labels/a.txt": "1 .3 .3 .1 .1 .9"}
    ingest(workspace, yolo(tmp_path / "set", {"a": ROW}, left | {"classes.txt": "fire"}))
    assert (boxes(workspace), kinds(workspace)) == ({"images/a.jpg": [("fire", *BOX)]}, ["model-output"])


def test_class_numbers_that_count_from_one_are_not_shifted(cli, workspace, tmp_path):
    root = yolo(tmp_path / "set", {"a": f"1{ROW[1:]}", "b": f"2{ROW[1:]}"})
    cli("ingest", root, *cli("ingest", root, status=2).err.splitlines()[-1].split())
    assert boxes(workspace) == {"images/a.jpg": [("fire", *BOX)], "images/b.jpg": [("smoke", *BOX)]}
