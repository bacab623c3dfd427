"""Whatever a file holds, reading ends, and gives only boxes that lie in the image."""

import json
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.formats.datasets import FIRE, JPEG, NAMES, ROW, SMOKE, coco, cvat, labelme, read, voc

SOUND = {
    "a.txt": ROW + "1 0.1 0.1 0.3 0.2 0.2 0.5",
    "a.xml": voc(FIRE, SMOKE),
    "x.xml": cvat(
        '<box label="fire" xtl="2" ytl="1" xbr="6" ybr="5" rotation="3"/><polygon label="f" points="1,2;3,4"/>'
    ),
    "a.json": labelme(("rectangle", [[1, 2], [30, 40]]), ("circle", [[50, 50], [55, 55]])),
    "x.json": coco({"a.jpg": [FIRE, SMOKE]}),
    "data.yaml": "names: {0: fire, 1: smoke}\ntrain: [a, b]\nval: train.txt\nroboflow: {license: x}",
    "classes.txt": "0 fire\n1 smoke",
    "train.txt": "./a.jpg\nb -1",
}
ODD_TEXT = st.sampled_from(["nan", "-", "1e999", "9" * 400, ",", "\n", "\0", "../", "&", '"', "²"]) | st.text(
    max_size=4
)
ODD_VALUES = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.just(10**400) | st.just("\ud800") | ODD_TEXT,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(ODD_TEXT, inner, max_size=2),
    max_leaves=4,
)


def slots(value):
    keys = value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    return [slot for key in keys for slot in [(value, key), *slots(value[key])]]


@pytest.mark.parametrize("name", SOUND)
@settings(max_examples=100)
@given(data=st.data())
def test_damaged_files(name, data):
    content = json.loads(json.dumps(SOUND[name]))
    for _ in range(data.draw(st.integers(1, 3))):
        if isinstance(content, str):
            start = data.draw(st.integers(0, len(content)))
            content = content[:start] + data.draw(ODD_TEXT) + content[start + data.draw(st.integers(0, 5)) :]
        else:
            places = slots(content)
            holder, key = places[data.draw(st.integers(0, len(places) - 1))]
            holder[key] = data.draw(ODD_VALUES)
    others = {"a.txt": ROW} if name in ("data.yaml", "classes.txt") else {"classes.txt": NAMES}
    with tempfile.TemporaryDirectory() as folder:
        found = read(Path(folder), {"a.jpg": JPEG, **others, name: content}, digits=400)
    for label, x1, y1, x2, y2 in found.boxes["a.jpg"] or ():
        assert len(label.encode().splitlines()) == 1
        assert 0 <= x1 < x2 <= 200
        assert 0 <= y1 < y2 <= 100
    assert all(str(finding).encode() for finding in found.findings)
