import base64
import json
import shutil
import zipfile

import pytest

from fireds.curate.ingest import ingest, remove
from fireds.media.images import encode_jpeg, read_image
from fireds.workspace.catalog import curated_images
from fireds.workspace.store import Workspace
from tests.curate.ingest.builders import (
    BOX,
    PICTURE,
    ROW,
    boxes,
    findings,
    images,
    kinds,
    labelme,
    picture,
    states,
    tables,
    video,
    voc,
    write,
    yolo,
)


def held(workspace):
    return list(workspace.root.glob("held/*"))


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar", "xztar"])
def test_an_archive_is_ingested_as_downloaded_and_may_then_be_deleted(workspace, tmp_path, kind):
    yolo(tmp_path / "set/D-Fire/train", {"AoF00000": ROW}, {})
    archive = shutil.make_archive(tmp_path / "download", kind, tmp_path / "set")
    ingest(workspace, archive)
    ingest(other := Workspace(tmp_path / "other"), archive)
    assert tables(workspace) == tables(other)
    assert boxes(workspace) == {"D-Fire/train/images/AoF00000.jpg": [("smoke", *BOX)]}

    (tmp_path / archive).unlink()
    assert [source.name for source in ingest(workspace).sources] == ["download"]
    assert read_image(curated_images(workspace.snapshot())["path"][0]).shape == (100, 200, 3)
    remove(workspace, "download")
    assert held(workspace) == []


def test_a_new_download_replaces_the_old_and_what_is_left_out_is_a_finding(workspace, tmp_path):
    for names in (["a.jpg", "b.jpg"], ["a.jpg", "../c.jpg", "inner.zip"]):
        with zipfile.ZipFile(tmp_path / "set.zip", "w") as archive:
            for name in names:
                archive.writestr(name, picture())
        ingest(workspace, tmp_path / "set.zip")
    assert list(states(workspace)) == ["a.jpg"]
    assert kinds(workspace) == ["archive-member", "nested-archive"]
    assert len(held(workspace)) == 1


def test_each_video_is_a_sequence_and_fps_is_stored(cli, workspace, tmp_path):
    for seed, camera in enumerate(["east", "west"]):
        video(tmp_path / "set" / camera / "clip.mp4", seed=seed)
    cli("ingest", write(tmp_path / "set", {"photo.jpg": PICTURE, "broken.mp4": "<html>"}))
    frames = images(workspace).dropna(subset="sequence")
    assert frames.groupby("sequence")["seconds"].agg(list).tolist() == [[0, 1, 2]] * 2
    assert frames["relative_path"].str.rpartition("/")[2].is_unique
    assert findings(workspace)["path"].tolist() == [str(tmp_path / "set" / "broken.mp4")]

    cli("ingest", "--fps", "2")
    cli("ingest")
    assert len(images(workspace)) == 13
    assert set(frames["id"]) < set(images(workspace)["id"])
    assert len(held(workspace)) == 2


def test_videos_can_be_added_to_a_source_one_at_a_time(workspace, tmp_path):
    first, second, third = (video(tmp_path / f"{seed}.mov", seed=seed) for seed in range(3))
    ingest(workspace, first, source="cameras", unlabelled="negative")
    ingest(workspace, second, source="cameras")
    copy = first.rename(tmp_path / "renamed.mov")
    ingest(workspace, third, source="cameras")
    assert list(states(workspace).values()) == ["negative"] * 9
    ingest(workspace, copy)
    assert images(workspace)["sequence"].value_counts().tolist() == [6, 3, 3]


def test_a_moved_video_keeps_its_frames_ids(workspace, tmp_path):
    ingest(workspace, video(tmp_path / "card" / "clip.mp4"))
    ids = images(workspace)["id"].tolist()
    ingest(workspace, (tmp_path / "card").rename(tmp_path / "disk") / "clip.mp4")
    assert images(workspace)["id"].tolist() == ids


def test_a_file_that_is_no_video_is_an_error(cli, tmp_path):
    assert "cannot be read" in cli("ingest", write(tmp_path, {"a.mp4": "text"}) / "a.mp4", status=2).err


def test_deleted_frames_are_taken_again(workspace, tmp_path):
    ingest(workspace, video(tmp_path / "clip.mkv"))
    before = tables(workspace)
    shutil.rmtree(workspace.root / "held")
    ingest(workspace)
    assert tables(workspace) == before
    assert len(list(workspace.root.glob("held/*/*.jpg"))) == 3


def test_a_workspace_inside_its_source_is_not_ingested(tmp_path):
    workspace = Workspace(tmp_path / "set" / "fireds-workspace")
    video(tmp_path / "set" / "clip.mp4")
    ingest(workspace, tmp_path / "set")
    assert ingest(workspace).sources[0].changes is None
    assert len(images(workspace)) == 3
    assert kinds(workspace) == []


@pytest.mark.parametrize("tool", ["labelimg", "labelme", "labelme, picture inside"])
def test_labelled_frames_come_back_to_take_the_unlabelled_ones_place(cli, workspace, tmp_path, tool):
    cli("ingest", video(tmp_path / "clip.mp4"))
    cli("export", tmp_path / "out", "--to", "labelme", "--unlabelled")
    frame = sorted((tmp_path / "out").rglob("*.jpg"))[1]
    shape = labelme([BOX[:2], BOX[2:]], imagePath=frame.name)
    if tool == "labelimg":
        frame.with_suffix(".xml").write_text(voc(("fire", *BOX)))
    elif tool == "labelme":
        frame.with_suffix(".json").write_text(json.dumps(shape))
    else:
        shape["imageData"] = base64.b64encode(encode_jpeg(read_image(frame), 75)).decode()
        frame.with_suffix(".json").write_text(json.dumps(shape))
        frame.unlink()
    cli("ingest", tmp_path / "out")
    cli("dedupe")

    every = curated_images(workspace.snapshot())
    assert sorted(every.loc[every["kept"], "label_state"]) == ["positive", "unlabelled", "unlabelled"]
    assert every["group"].nunique() == 1


@pytest.mark.parametrize("victim", [".record", "*.jpg"])
def test_a_damaged_held_file_is_made_again(workspace, tmp_path, victim):
    ingest(workspace, video(tmp_path / "clip.mp4"))
    file = min(workspace.root.glob(f"held/*/{victim}"))
    content = file.read_bytes()
    file.write_bytes(content[:10])
    ingest(workspace)
    assert file.read_bytes() == content
