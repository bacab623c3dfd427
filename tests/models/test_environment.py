import json
import os
import subprocess
import sys

from tests.models.toy import write_export

TRAIN_AND_PREDICT = """
import json, sys
from pathlib import Path

attempts = []

def refuse_network(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.gethostbyname", "socket.sendto"):
        attempts.append(event)
        raise OSError("no network in this test")

sys.addaudithook(refuse_network)

from fireds.models.registry import resolve
from fireds.models.training.data import TrainingData
from tests.models.toy import QUICK, fit_and_predict

folder = Path(sys.argv[1])
fit_and_predict(resolve("yolo-ar"), TrainingData(folder, ["fire", "smoke"]), folder / "run", QUICK.changed(epochs=1))

import torch, ultralytics
from ultralytics.utils.checks import check_font

check_font("Arial.ttf")
print(json.dumps({"attempts": attempts, "threads": torch.get_num_threads(), "sync": ultralytics.settings["sync"]}))
"""


def test_training_uses_no_network_and_leaves_the_users_settings_alone(tmp_path, pytestconfig):
    export = write_export(tmp_path / "export", [2, 3]).root
    settings = tmp_path / "config" / "Ultralytics" / "settings.json"
    settings.parent.mkdir(parents=True)
    settings.write_text('{"sync": true, "settings_version": "old"}')
    folders = {"YOLO_CONFIG_DIR": "config", "XDG_CONFIG_HOME": "config", "XDG_CACHE_HOME": "cache"}
    environment = os.environ | {name: str(tmp_path / folder) for name, folder in folders.items()}
    result = subprocess.run(
        [sys.executable, "-c", TRAIN_AND_PREDICT, export],
        env=environment | {"YOLO_OFFLINE": "false", "OMP_NUM_THREADS": "1"},
        cwd=pytestconfig.rootpath,
        stdout=subprocess.PIPE,
        check=True,
    )
    # Parsing the whole output also shows that training printed nothing there.
    assert json.loads(result.stdout) == {"attempts": [], "threads": 1, "sync": False}
    assert list(settings.parent.iterdir()) == [settings]
    assert settings.read_text() == '{"sync": true, "settings_version": "old"}'
