import io
import shlex
import sys

import pytest

from fireds.curate.ingest import ingest
from fireds.curate.ingest.classes import suggest
from tests.curate.ingest.builders import BOX, PICTURE, ROW, boxes, images, kinds, sources, states, voc, write, yolo

SECOND_CLASS = "1" + ROW[1:]


def named(root, *names):
    """One picture for each class name."""
    pictures = {f"{number}.jpg": PICTURE for number in range(len(names))}
    return write(root, pictures | {f"{number}.xml": voc((name, *BOX)) for number, name in enumerate(names)})


def labels_of(workspace):
    return [label for found in boxes(workspace).values() for label, *_ in found]


def test_ambiguous_names_store_nothing_and_the_printed_line_works(cli, workspace, tmp_path):
    plain = named(tmp_path / "plain", "FLAME")
    unclear = named(tmp_path / "unclear", "Heavy smoke", "Heavy smoke", "fire truck", "it's a=$(fire)", "-x", "Smoke")
    error = cli("ingest", plain, unclear, status=2).err
    assert "Heavy smoke: 2 boxes" in error
    assert "fire truck: 1 box" in error
    assert images(workspace).empty
    assert sources(workspace).empty

    cli("ingest", plain, unclear, *shlex.split(error.splitlines()[-1]))
    assert images(workspace)["label_state"].tolist().count("negative") == 2
    assert sorted(labels_of(workspace)) == ["fire", "fire", "smoke", "smoke", "smoke"]


@pytest.mark.parametrize(
    ("suggestion", "names"),
    [
        ("fire", ["Large fire", "small_flame", "wildfire", "fuego", "火焰"]),
        ("smoke", ["Heavy smoke", "blackSmoke", "wildfire smoke", "plume", "연기"]),
        ("drop", ["default", "person", "fire truck", "no_fire", "NonFire", "nosmoke", "fire extinguisher", "smoker"]),
    ],
)
def test_suggestions(suggestion, names):
    assert {name: suggest(name) for name in names} == dict.fromkeys(names, suggestion)


def test_a_terminal_is_asked_and_the_answers_are_stored(cli, workspace, tmp_path, monkeypatch):
    folder = named(tmp_path / "set", "Big fire", "haze")
    with monkeypatch.context() as terminal:
        terminal.setattr(sys, "stdin", type("Keyboard", (io.StringIO,), {"isatty": lambda _: True})("\nwhat\nSmoke\n"))
        terminal.setattr(sys.stdout, "isatty", lambda: True)
        assert "'haze'" in cli("ingest", folder).text
    assert labels_of(workspace) == ["fire", "smoke"]
    cli("ingest", write(folder, {"2.jpg": PICTURE, "2.xml": voc(("haze", *BOX))}))
    assert labels_of(workspace) == ["fire", "smoke", "smoke"]


def test_bare_numbers_need_names(cli, workspace, tmp_path):
    folder = yolo(tmp_path / "set", {"a": ROW, "b": SECOND_CLASS}, {})
    error = cli("ingest", folder, status=2).err
    assert "1: 1 box" in error
    assert error.split()[-2:] == ["--classes", "fire,smoke"]
    cli("ingest", folder, "--map", "0=fire", "--map", "1=smoke")
    assert labels_of(workspace) == ["fire", "smoke"]
    cli("ingest", folder, "--classes", "Smoke, fire")
    assert labels_of(workspace) == ["smoke", "fire"]


def test_classes_override_the_files_but_only_for_their_own_path(workspace, tmp_path):
    ingest(workspace, yolo(tmp_path / "one", {"a": ROW}), source="both", classes=["smoke", "fire"])
    ingest(workspace, yolo(tmp_path / "two", {"b": ROW}), source="both")
    assert labels_of(workspace) == ["smoke", "fire"]


def test_a_boxless_class_needs_no_mapping_and_an_unused_mapping_warns(cli, workspace, tmp_path):
    folder = yolo(tmp_path / "set", {"a": ROW}, {"data.yaml": "names: [fire, person]"})
    assert "cloud is unused" in cli("ingest", folder, "--map", "cloud=drop").err
    assert labels_of(workspace) == ["fire"]


def test_a_new_mapping_replaces_the_stored_one_in_any_letter_case(cli, workspace, tmp_path):
    folder = named(tmp_path / "set", "Haze")
    cli("ingest", folder, "--map", "Haze=smoke")
    assert "unused" not in cli("ingest", "--map", "haze = DROP").text
    assert states(workspace) == {"0.jpg": "negative"}


def test_two_names_for_one_box_give_it_once(workspace, tmp_path):
    ingest(workspace, write(tmp_path / "set", {"a.jpg": PICTURE, "a.xml": voc(("fire", *BOX), ("flame", *BOX))}))
    assert labels_of(workspace) == ["fire"]
    assert kinds(workspace) == ["duplicate-box"]


@pytest.mark.parametrize(
    ("files", "options", "expected"),
    [
        ({"a.xml": voc(("fire", *BOX))}, {}, ["fire"]),
        ({"a.xml": voc(("fire", *BOX))}, {"labels": ["smoke", "Fire"]}, ["fire", "smoke"]),
        ({"a.xml": voc(("smoke", *BOX))}, {"unlabelled": "negative"}, ["smoke"]),
        ({"a.txt": ROW, "classes.txt": "fire\nsmoke"}, {}, ["fire", "smoke"]),
        ({"a.txt": ROW, "classes.txt": "fire\nThin smoke"}, {}, ["fire", "smoke"]),
        ({"a.txt": ROW, "classes.txt": "fire\nsmoke"}, {"class_map": {"smoke": "drop"}}, ["fire"]),
        ({"a.txt": ROW, "classes.txt": "smoke"}, {"class_map": {"smoke": "drop"}}, ["fire"]),
        ({"a.txt": "", "classes.txt": "fire"}, {}, ["fire"]),
        ({"a.txt": ""}, {}, ["fire", "smoke"]),
        ({}, {"unlabelled": "negative"}, ["fire", "smoke"]),
        ({}, {}, []),
    ],
)
def test_the_classes_that_a_source_labels(workspace, tmp_path, files, options, expected):
    ingest(workspace, write(tmp_path / "set", {"a.jpg": PICTURE, **files}), **options)
    ingest(workspace)
    assert list(sources(workspace)["labels"]["set"]) == expected
