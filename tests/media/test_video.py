import io

import numpy as np
import pytest
from PIL import Image

from fireds.media.video import UnreadableVideoError, sample_frames
from tests.curate.ingest.builders import picture, video


@pytest.mark.parametrize(
    ("milliseconds", "fps", "expected"),
    [
        (range(0, 3000, 100), 1, [0, 1, 2]),
        (range(0, 3000, 100), 0.4, [0, 2.5]),
        (range(5000, 7000, 500), 1, [0, 1]),
        (range(0, 300, 100), 1000, [0, 0.1, 0.2]),
        ([0, 10, 20, 30, 1200, 4500, 4600, 5000], 1, [0, 1.2, 4.5, 5]),
    ],
    ids=["steady", "slow", "late start", "more than there are", "variable rate"],
)
@pytest.mark.parametrize("suffix", ["mp4", "mkv"])
def test_frames_go_by_timestamp_and_none_repeats(tmp_path, milliseconds, fps, expected, suffix):
    frames = list(sample_frames(video(tmp_path / f"a.{suffix}", milliseconds), fps))
    assert [frame.seconds for frame in frames] == pytest.approx(expected)
    assert len({frame.picture.tobytes() for frame in frames}) == len(expected)


def test_a_stream_without_timestamps_goes_by_its_rate(tmp_path):
    assert len(list(sample_frames(video(tmp_path / "a.h264"), 1000))) == 30


@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
@pytest.mark.parametrize("hflip", [False, True])
def test_frames_are_upright_as_a_player_shows_them(tmp_path, degrees, hflip):
    (frame,) = sample_frames(video(tmp_path / "a.mp4", [0, 100], degrees=degrees, hflip=hflip), 1)
    expected = np.rot90(np.asarray(Image.open(io.BytesIO(picture())), int), degrees // 90)[:, :: -1 if hflip else 1]
    assert frame.picture.shape == expected.shape
    assert np.abs(frame.picture[..., ::-1] - expected).mean() < 10


def test_a_truncated_video_gives_its_frames_and_then_says_so(tmp_path):
    path = video(tmp_path / "a.avi", codec="mpeg4")
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    frames = sample_frames(path, 1)
    assert next(frames).seconds == 0
    with pytest.raises(UnreadableVideoError, match="truncated"):
        list(frames)


def test_a_playlist_does_not_open_other_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    video(tmp_path / "other.mp4")
    (tmp_path / "a.mp4").write_text("ffconcat version 1.0\nfile other.mp4\n")
    with pytest.raises(UnreadableVideoError):
        next(sample_frames(tmp_path / "a.mp4", 1))
