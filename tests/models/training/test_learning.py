"""Every model learns. `make test-slow` runs these, and prints each one's figure."""

import shutil

import pytest

from fireds.models.registry import model_names, resolve
from fireds.models.training.fit import fit
from tests.models.toy import QUICK, UNAUGMENTED, Interrupted, curve, map50, write_export

pytestmark = pytest.mark.slow

SCENES = [0, 1, 2, 3, 5, 6, 7, 4]
SETTINGS = QUICK.changed(batch=8, nbs=8, **UNAUGMENTED)
OVERFITTED = {
    "yolo-ar": {},
    "yolo-fire": {},
    "cci-yolov8n": {"imgsz": 96},  # At 64, its first boxes are too large for any smoke to be assigned.
    "fdy-yolo": {},
    "yolov5s": {},
    "fcos": {"lr0": 0.0003, "imgsz": 96},
}
# Names that mean the same model are tested once. BoWFire has no loss.
OTHERS = {resolve(name) for name in model_names()} - {resolve(name) for name in (*OVERFITTED, "bowfire")}


@pytest.mark.parametrize("name", OVERFITTED)
def test_it_overfits_a_small_set(name, tmp_path):
    scores = []

    def validate(detector):
        scores.append(map50(detector, SCENES))
        if scores[-1] >= 0.9:
            raise Interrupted
        return {}

    # Repeated, so that ten steps pass between one checkpoint and the next.
    data = write_export(tmp_path / "export", SCENES * 10)
    try:
        with pytest.raises(Interrupted):
            fit(resolve(name), data, tmp_path, SETTINGS.changed(epochs=40, **OVERFITTED[name]), validate)
    finally:
        print(f"{name}: mAP50 {scores[-1]:.3f} after {10 * len(scores)} steps")
    shutil.rmtree(tmp_path)


@pytest.mark.parametrize("name", sorted(spec.name for spec in OTHERS))
def test_its_loss_falls(name, tmp_path):
    data = write_export(tmp_path / "export", [2, 3] * 6)
    # The loss can rise at first, while more and more boxes come close enough to be assigned.
    for epochs in (2, 8):
        settings = SETTINGS.changed(epochs=epochs, imgsz=128, batch=2, nbs=2, lr0=0.0003, lrf=1, warmup_epochs=0)
        first, *_, last = curve(fit(resolve(name), data, tmp_path / str(epochs), settings).curves, "loss")
        if last < 0.95 * first:
            break
    print(f"{name}: loss {first:.3f} to {last:.3f} in {epochs} epochs")
    assert last < 0.95 * first
    shutil.rmtree(tmp_path)
