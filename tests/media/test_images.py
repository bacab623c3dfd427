import hashlib
import io
import struct

import numpy as np
import pillow_heif
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

from fireds.media.images import UnreadableImageError, can_copy, probe_image, read_image, scan_image

pillow_heif.register_heif_opener()


def picture(width=200, height=100):
    """Blue, with a red top left corner."""
    pixels = np.full((height, width, 3), (20, 40, 200), np.uint8)
    pixels[: height // 2, : width // 4] = (220, 30, 30)
    return Image.fromarray(pixels)


def encoded(image, file_format="JPEG", orientation=None, **options):
    if orientation:
        options["exif"] = Image.Exif()
        options["exif"][0x0112] = orientation
    file = io.BytesIO()
    image.save(file, file_format, **options)
    return file.getvalue()


def noise(**options):
    return encoded(Image.fromarray(np.random.default_rng(0).integers(0, 255, (100, 200, 3), np.uint8)), **options)


def assert_shows(bgr, expected):
    rgb = np.asarray(expected.convert("RGB"), int)
    assert bgr.dtype == np.uint8
    assert bgr.flags.c_contiguous
    assert bgr.flags.writeable
    assert bgr.shape == rgb.shape
    assert np.abs(bgr[..., ::-1] - rgb).mean() < 4


@pytest.mark.parametrize("file_format", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_comes_out_upright(file_format, orientation):
    expected = ImageOps.exif_transpose(Image.open(io.BytesIO(encoded(picture(), "PNG", orientation))))
    content = encoded(picture(), file_format, orientation)
    assert_shows(read_image(content), expected)
    assert probe_image(content) == scan_image(content, 16).header == (*expected.size, orientation)


def test_a_turned_heic_is_turned_once():
    exif = Image.open(io.BytesIO(encoded(picture(), "JPEG", 6))).info["exif"]
    content = encoded(picture(), "HEIF", exif=exif)
    assert_shows(read_image(content), picture().transpose(Image.Transpose.ROTATE_270))
    assert probe_image(content)[:2] == (100, 200)


@pytest.mark.parametrize(
    ("file_format", "mode"),
    [
        *[("JPEG", mode) for mode in ("L", "CMYK")],
        *[("PNG", mode) for mode in ("L", "LA", "P", "RGBA", "1")],
        *[(file_format, "RGB") for file_format in ("GIF", "BMP", "HEIF", "AVIF")],
        ("TIFF", "CMYK"),
    ],
)
def test_formats_and_modes_are_read_whatever_the_suffix(tmp_path, file_format, mode):
    image = picture().convert(mode)
    (tmp_path / "a.jpg").write_bytes(encoded(image, file_format))
    assert_shows(read_image(tmp_path / "a.jpg"), image)
    assert probe_image(tmp_path / "a.jpg") == (200, 100, 1)


@pytest.mark.parametrize("file_format", ["PNG", "TIFF"])
def test_sixteen_bits_are_scaled_not_clipped(file_format):
    grey = picture().convert("L")
    assert_shows(read_image(encoded(Image.fromarray(np.asarray(grey, np.uint16) * 257), file_format)), grey)


@pytest.mark.parametrize("options", [{}, {"progressive": True}])
def test_a_missing_end_marker_is_told_from_truncation(options):
    whole = noise(**options)
    assert np.array_equal(read_image(whole[:-2]), read_image(whole))
    assert np.array_equal(read_image(whole + b"a motion photo's video"), read_image(whole))
    half = whole[: len(whole) // 2]
    for cut in (half, half + b"\xff\xd9", half + bytes(10**5), whole[:-40], whole[:100]):
        with pytest.raises(UnreadableImageError):
            scan_image(cut, 16)


def test_stray_bytes_and_broken_exif_are_harmless():
    whole = noise()
    assert np.array_equal(read_image(whole[:-2] + b"stray" * 9 + whole[-2:]), read_image(whole))
    assert probe_image(noise(exif=b"Exif\0\0nonsense")) == (200, 100, 1)


@pytest.mark.parametrize(
    ("content", "reason"),
    [(b"", "empty"), (b"<html>404</html>", "not an image"), (noise(file_format="PNG")[:9000], "truncated")],
    ids=["empty", "html", "png"],
)
def test_the_error_names_file_and_cause(tmp_path, content, reason):
    (tmp_path / "a.jpg").write_bytes(content)
    with pytest.raises(UnreadableImageError, match=rf"a\.jpg.*{reason}"):
        read_image(tmp_path / "a.jpg")


@pytest.mark.filterwarnings("ignore:::PIL")
@pytest.mark.parametrize("side", [17_000, 60_000])
def test_too_many_pixels_are_refused_from_the_header(side):
    jpeg = noise().replace(struct.pack(">BHH", 8, 100, 200), struct.pack(">BHH", 8, side, side), 1)
    bmp = encoded(picture(), "BMP").replace(struct.pack("<ii", 200, 100), struct.pack("<ii", side, side), 1)
    for content in (jpeg, bmp):
        with pytest.raises(UnreadableImageError, match="limit"):
            read_image(content)


@pytest.mark.parametrize("file_format", ["JPEG", "PNG"])
def test_a_scan_is_reduced_but_reports_the_whole(file_format):
    content = encoded(picture(1280, 720), file_format)
    scan = scan_image(content, 128)
    assert (scan.md5, scan.header) == (hashlib.md5(content).hexdigest(), (1280, 720, 1))
    assert_shows(scan.picture, picture(320, 180))


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("plain.JPG", noise(), True),
        ("plain.png", noise(file_format="PNG"), True),
        ("upright.jpeg", noise(orientation=1), True),
        ("turned.jpg", noise(orientation=6), False),
        ("turned.png", noise(file_format="PNG", orientation=3), False),
        ("no-end.jpg", noise()[:-2], False),
        ("png.jpg", noise(file_format="PNG"), False),
        ("jpeg.png", noise(), False),
        ("cmyk.jpg", encoded(picture().convert("CMYK")), False),
        ("alpha.png", encoded(picture().convert("RGBA"), "PNG"), False),
        ("plain.webp", noise(file_format="WEBP"), False),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_only_plain_files_can_be_copied(tmp_path, name, content, expected):
    (tmp_path / name).write_bytes(content)
    assert can_copy(tmp_path / name) is expected


@pytest.mark.filterwarnings("ignore:::PIL")
@pytest.mark.parametrize("file_format", ["JPEG", "PNG", "TIFF", "GIF", "WEBP"])
@given(damage=st.dictionaries(st.integers(0, 199), st.integers(0, 255), min_size=1, max_size=4))
def test_a_damaged_file_is_read_as_its_header_says_or_refused(file_format, damage):
    content = bytearray(encoded(picture(), file_format, 6))
    for position, value in damage.items():
        content[position] = value
    try:
        scan = scan_image(bytes(content), 10**6)
    except UnreadableImageError as error:
        assert error.reason
    else:
        assert scan.picture.shape == (scan.header.height, scan.header.width, 3)
