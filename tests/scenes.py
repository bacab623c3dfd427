"""Small YOLO datasets of made-up scenes, for tests of splits and selection."""

import cv2
import numpy as np
import pandas as pd

LABELS = {
    "fire": "0 0.3 0.4 0.2 0.2\n",
    "smoke": "1 0.6 0.5 0.3 0.4\n",
    "both": "0 0.3 0.4 0.2 0.2\n1 0.6 0.5 0.3 0.4\n",
    "neither": "",
}


def scene(number):
    random = np.random.default_rng(number)
    layers = (random.integers(0, 128, (side, side, 3), dtype=np.uint8) for side in (8, 24))
    return sum(cv2.resize(layer, (192, 144), interpolation=cv2.INTER_CUBIC) for layer in layers)


def add_image(dataset, name, picture, content="fire", split="train"):
    """A content of None leaves the image unlabelled."""
    for folder in ("images", "labels"):
        (dataset / split / folder).mkdir(parents=True, exist_ok=True)
    (dataset / "data.yaml").write_text("names: [fire, smoke]\n")
    cv2.imencode(".jpg", picture)[1].tofile(dataset / split / "images" / f"{name}.jpg")
    if content:
        (dataset / split / "labels" / f"{name}.txt").write_text(LABELS[content])


def add_scenes(dataset, numbers, split="train"):
    for number in numbers:
        add_image(dataset, f"scene{number}x", scene(number), list(LABELS)[number % 4], split)
    return dataset


def shown(cli, *options):
    """`show images`, by source and file name without its suffix, as in `a/scene1x`."""
    images = pd.DataFrame(cli("show", "images", "--format", "json", *options).rows)
    stems = images["relative_path"].str.rsplit("/").str[-1].str.removesuffix(".jpg")
    return images.set_index((images["source"] + "/" + stems).rename(None))
