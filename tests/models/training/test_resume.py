"""A run that is stopped, and resumed in a new process, ends as an undisturbed one does, bit for bit."""

import multiprocessing
import shutil
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest
import torch

from fireds.models.registry import model_names, resolve
from fireds.models.training.fit import fit
from tests.models.toy import QUICK, curve, fit_and_predict, raw_output, write_export

# Custom blocks with a loss that has state, the anchor head, a loss that changes with the epoch, and torchvision.
IN_CI = ["yolov8n+cbam+repulsion+wiou", "yolov7-tiny", "yolo26n", "fcos"]
# Names that mean the same model are tested once.
OTHERS = [spec.name for spec in {resolve(name) for name in model_names()} if spec.name not in (*IN_CI, "bowfire")]
SETTINGS = QUICK.changed(optimizer="SGD", lr0=0.001, mosaic=1, close_mosaic=0)


@pytest.fixture(scope="module")
def new_process():
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, torch.set_num_threads, (torch.get_num_threads(),)) as pool:
        yield pool


@pytest.mark.parametrize("name", [*IN_CI, *(pytest.param(name, marks=pytest.mark.slow) for name in sorted(OTHERS))])
def test_resuming_gives_the_same_model_and_loss(name, new_process, tmp_path):
    spec, data = resolve(name), write_export(tmp_path / "export", [2, 3])
    whole, stopped = tmp_path / "whole", tmp_path / "stopped"
    expected = []

    def validate(detector):
        if whole.exists():  # What a kill during the second epoch would leave.
            shutil.copytree(whole, stopped)
            expected.append(raw_output(detector))
        return {}

    fit(spec, data, whole, SETTINGS, validate)
    assert len(curve(stopped / "curves.csv", "loss")) == 1
    output = new_process.submit(fit_and_predict, spec, data, stopped, SETTINGS).result()
    assert curve(stopped / "curves.csv", "loss") == curve(whole / "curves.csv", "loss")
    assert np.array_equal(output, expected[0])
    shutil.rmtree(tmp_path)  # Over all models, the checkpoints come to many gigabytes.
