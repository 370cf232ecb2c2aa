"""Images as sensors, phones and editors save them give the clean file's pixels."""

import os
import struct
from pathlib import Path

import cv2
import numpy as np
import pytest
import rasterio
from fabricate import tiny
from PIL import ExifTags, Image, ImageOps

import cvgl
from cvgl import UsageError
from cvgl.mapping.photo import photo_files, read_photo
from cvgl.utils.images import read_rgb

Tag = ExifTags.Base
RGB = cv2.resize(np.random.default_rng(0).integers(10, 240, (6, 8, 3), np.uint8), (64, 48))
GREY = np.dstack([RGB[..., 0]] * 3)


def write(path, pixels, driver="GTiff", names=None, **profile):
    bands = np.atleast_3d(pixels).transpose(2, 0, 1)
    with rasterio.open(path, "w", driver, 64, 48, len(bands), dtype=bands.dtype, **profile) as file:
        file.write(bands)
        if names:
            file.descriptions = names
    return path


def assert_shows(path, expected, within=1):
    np.testing.assert_allclose(read_rgb(path).astype(int), expected, atol=within)


@pytest.mark.parametrize("name", ["a.tif", "a.png", "a.jp2"])
@pytest.mark.parametrize("bits", [8, 10, 11, 12, 14, 16])
def test_counts_of_any_depth_in_16_bits(name, bits):
    driver, lossless = (
        {"tif": "GTiff", "png": "PNG", "jp2": "JP2OpenJPEG"}[name[2:]],
        {"quality": 100, "reversible": True},
    )
    counts = (RGB / 255 * (2**bits - 1)).round().astype(np.uint16)
    assert_shows(write(name, counts, driver, **lossless if "jp2" in name else {}), RGB)
    assert_shows(counts, RGB)


@pytest.mark.parametrize(("dtype", "white"), [("float32", 1), ("float64", 255), ("int16", 2047), ("uint32", 65535)])
def test_other_types(dtype, white):
    assert_shows(write("a.tif", (RGB / 255 * white).astype(dtype)), RGB)


@pytest.mark.parametrize(
    ("offset", "step", "dtype"), [(7400, 2, "uint16"), (29000, 1, "uint16"), (-12, 0.1, "float32")]
)
def test_a_narrow_range_is_stretched(offset, step, dtype):
    found = read_rgb(write("a.tif", (offset + step * RGB[..., 0].astype(float)).astype(dtype)))
    assert np.ptp(found) == 255 and np.corrcoef(found.ravel(), GREY.ravel())[0, 1] > 0.999


@pytest.mark.parametrize(
    ("dtype", "white", "fills"),
    [
        ("uint16", 1023, [65535]),
        ("int16", 4095, [-32768, 32767]),
        ("int16", 2047, [-9999]),
        ("float32", 1, [-9999, np.nan]),
        ("float32", 255, [3.4e38, -3.4e38]),
        ("float64", 1, [1e300]),
    ],
)
@pytest.mark.parametrize("rows", [1, 30])
def test_an_undeclared_fill_is_black_and_sets_no_tone(dtype, white, fills, rows):
    pixels, expected = (RGB / 255 * white).astype(dtype), RGB.copy()
    pixels[:rows], expected[:rows] = np.resize(fills, (64, 1)), 0
    assert_shows(write("a.tif", pixels), expected)


def test_a_saturated_roof_is_white():
    pixels = (150 + 3.0 * RGB).astype(np.uint16)
    pixels[:4, :4] = 2047
    assert (read_rgb(write("a.tif", pixels))[:4, :4] == 255).all()


@pytest.mark.parametrize("extra", [1, 5])
@pytest.mark.parametrize("scale", [np.uint8(1), np.uint16(257)])
def test_extra_bands_are_passed_over(extra, scale):
    pixels = np.dstack([RGB, *[255 - RGB[..., 1]] * extra]) * scale
    assert_shows(write("a.tif", pixels, photometric="MINISBLACK", interleave="band"), RGB)


def test_bands_go_by_their_names():
    names = ["Blue", "Green", "Red", "NIR"]
    assert_shows(write("a.tif", RGB[..., [2, 1, 0, 0]], photometric="MINISBLACK", names=names), RGB)


@pytest.mark.parametrize("mode", ["1", "L", "P", "RGB", "RGBA", "CMYK", "LA"])
def test_an_8_bit_tiff_reads_as_pillow_reads_it(mode):
    image = Image.fromarray(RGB).convert(mode)
    image.save("a.tif", compression="tiff_lzw")
    assert_shows("a.tif", np.array(image.convert("RGB")), within=int(mode == "CMYK"))


@pytest.mark.parametrize("suffix", ["png", "tif", "heic"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation(suffix, orientation):
    stored = Image.fromarray(GREY)
    stored.getexif()[Tag.Orientation] = orientation
    stored.save(f"a.{suffix}", exif=stored.getexif().tobytes(), **{"quality": -1} if suffix == "heic" else {})
    assert_shows(f"a.{suffix}", np.array(ImageOps.exif_transpose(stored)), within=2)


def photo(name="a.jpg", xmp=b'<a d:RelativeAltitude="+70.5"/>', make="DJI", **camera):
    exif = Image.Exif()
    exif.update({Tag.Make: make, Tag.ResolutionUnit: 2, Tag.Orientation: 1})
    exif.get_ifd(ExifTags.IFD.Exif).update(
        {Tag[key]: value for key, value in {"FocalLengthIn35mmFilm": 24, **camera}.items()}
    )
    exif.get_ifd(ExifTags.IFD.GPSInfo).update({1: "S", 2: (33.0, 30.0, 0.0), 3: "E", 4: (151.0, 0.0, 36.0)})
    Image.fromarray(RGB).save(name, exif=exif, xmp=xmp)
    return Path(name)


@pytest.mark.parametrize(("make", "ratio", "longer"), [("DJI", 2.5, 2.5), ("DJI", 0.0, 1), ("Apple", 2.0, 1)])
def test_digital_zoom_lengthens_the_lens(make, ratio, longer):
    assert read_photo(photo(make=make, DigitalZoomRatio=ratio))[0].focal_px == pytest.approx(
        longer * 24 / 43.267 * 80, 1e-4
    )


@pytest.mark.parametrize("name", ["a.jpg", "a.heic"])
@pytest.mark.parametrize("xmp", [b"<d:RelativeAltitude>70.5</d:RelativeAltitude>", b"<a d:RelativeAltitude='+70.50'/>"])
def test_tags_are_read(name, xmp):
    found, gps = read_photo(photo(name, xmp))
    assert found.height_m == 70.5 and gps == pytest.approx((151.01, -33.5))


def test_no_damage_to_the_tags_loses_the_pixels():
    contents, rng = photo().read_bytes(), np.random.default_rng(0)
    expected, start = read_rgb("a.jpg"), contents.index(b"Exif\0\0") + 6
    length = struct.unpack(">H", contents[start - 8 : start - 6])[0] - 8
    for at in range(start, start + length):
        Path("b.jpg").write_bytes(contents[:at] + bytes([rng.integers(13)]) + contents[at + 1 :])
        found, _ = read_photo("b.jpg")
        assert np.array_equal(np.sort(found.rgb, axis=None), np.sort(expected, axis=None)), at - start


def test_a_folder_stands_for_its_photos():
    Path("card/DCIM/100").mkdir(parents=True)
    names = [str(photo(f"card/DCIM/100/{name}")) for name in ("a.JPG", "b.jpg", "._a.JPG")]
    Path("card/DCIM/100/log.srt").touch()
    assert photo_files(["card/DCIM/100"]) == photo_files(["card"]) == names[:2]
    Path("empty").mkdir()
    with pytest.raises(UsageError, match="holds no photos"):
        photo_files(["empty"])


def test_a_dataset_may_have_names_that_are_not_utf_8(cli, town):
    root, name = Path(os.fsdecode(b"for\xeat")), os.fsdecode(b"\xe9t\xe9")
    root.mkdir()
    for folder in ("drone", "tiles"):
        (root / f"{folder}{name}").symlink_to(town / folder)
    (root / "manifest.csv").write_bytes(
        (town / "manifest.csv")
        .read_bytes()
        .replace(b"drone/", b"drone\xe9t\xe9/")
        .replace(b"tiles/", b"tiles\xe9t\xe9/")
    )
    clean, odd = (
        cvgl.bench("zeroshot", "custom", root=each, out=f"runs{len(each.name)}", **tiny("zeroshot"))[0]
        for each in (town, root)
    )
    assert odd["metrics"] == clean["metrics"]
    cli("compare", clean["run"], odd["run"])
    cli("report", odd["run"])
