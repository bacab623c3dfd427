import shutil

import numpy as np
import pandas as pd
import pytest

from fireds.workspace.schemas import ASSIGNMENTS, DUPLICATES
from tests.scenes import add_image, add_scenes, scene, shown


@pytest.fixture
def images(tmp_path, cli):
    folder = add_scenes(tmp_path / "a", range(12))
    add_image(folder, "twin", np.roll(scene(0), 2, 1), "smoke")
    cli("ingest", folder)
    cli("split")
    return shown(cli)


def tamper(workspace, splits, groups):
    with workspace.change() as change:
        rows = pd.DataFrame({"image_id": list(splits), "split": list(splits.values()), "reason": None})
        change.write(ASSIGNMENTS.named(change.state["current_split"]), rows)
        duplicates = change.read(DUPLICATES)
        ids = duplicates["image_id"]
        change.write(DUPLICATES, duplicates.assign(group=ids.replace(groups), picture=ids))


@pytest.mark.parametrize(("earlier", "later"), [("train", "test"), ("train", "val"), ("val", "test")])
def test_a_planted_leak_is_found_in_the_pictures(images, cli, workspace, earlier, later):
    ids = images["id"]
    tamper(workspace, dict.fromkeys(ids, "train") | {ids["a/scene0x"]: earlier, ids["a/twin"]: later}, {})
    [leak] = cli("check", "--format", "json", status=1).rows
    assert (leak["path"], leak["match_path"]) == (images["path"]["a/twin"], images["path"]["a/scene0x"])
    assert "twin.jpg" in cli("check", status=1).out


def test_a_group_across_splits_is_a_leak_whatever_the_pictures_show(images, cli, workspace):
    one, other = images["id"][["a/scene1x", "a/scene2x"]]
    tamper(workspace, {one: "train", other: "test"}, {one: other})
    [leak] = cli("check", "--format", "json", status=1).rows
    assert (leak["image_id"], leak["match_id"], leak["kind"]) == (other, one, "scene")


def test_a_file_replaced_since_ingest_does_not_pass(images, cli):
    paths = images.groupby("split")["path"].first()
    shutil.copy(paths["train"], paths["test"])
    assert "has changed since it was ingested" in cli("check", status=2).err


def test_official_shares_count_dropped_images_within_and_across_sources(tmp_path, cli):
    first = add_scenes(add_scenes(tmp_path / "a", range(6)), [0, 10, 20, 21], "test")
    cli("ingest", first, add_scenes(tmp_path / "b", [10, 11]))
    [row] = cli("check", "--official", "--summary", "--format", "json", status=1).rows
    shares = {"copy": 0.5, "scene": 0.5} | dict.fromkeys(["copy_within", "scene_within"], 0.25)
    assert row == {"source": "a", "split": "test", "images": 4, "copy_across": 0.25, "scene_across": 0.25} | shares


def test_clean_official_splits_pass_and_a_missing_split_is_a_mistake(tmp_path, cli):
    cli("ingest", add_scenes(add_scenes(tmp_path / "a", range(6)), [7, 8], "valid"))
    assert cli("check", "--official", "--format", "json").rows == []
    assert "fireds split" in cli("check", status=2).err
