"""Image files, folders and globs."""

import io
import struct
import zlib

import numpy as np
import pytest
import tifffile
from input_helpers import noise, opened, read, save_image
from PIL import ExifTags, Image, ImageOps

from runner.data.png import encode_png
from runner.errors import ConfigError

DEEP = np.array([[0, 256, 65535]], np.uint16)


def write_png(path, width, height, colour_type, rows):
    """A 16-bit PNG, put together without any image library."""
    header = struct.pack(">IIBBBBB", width, height, 16, colour_type, 0, 0, 0)
    data = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in rows))
    chunks = [b"IHDR" + header, b"IDAT" + data, b"IEND"]
    body = b"".join((len(chunk) - 4).to_bytes(4) + chunk + zlib.crc32(chunk).to_bytes(4) for chunk in chunks)
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + body)
    return path


def exif(orientation):
    tags = Image.Exif()
    tags[ExifTags.Base.Orientation] = orientation
    return tags


@pytest.mark.parametrize("suffix", ["png", "TIF", "bmp", "webp"])
def test_lossless_formats(tmp_path, suffix):
    pixels = noise(5, 7, 3)
    found = read(save_image(tmp_path / f"a.{suffix}", pixels, lossless=True))
    np.testing.assert_array_equal(found[0], pixels / np.float32(255))


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize(
    ("suffix", "mode"), [("jpg", "RGB"), ("png", "RGB"), ("webp", "RGB"), ("tif", "RGB"), ("tif", "P"), ("tif", "CMYK")]
)
def test_images_are_upright(tmp_path, suffix, mode, orientation):
    path = tmp_path / f"a.{suffix}"
    Image.fromarray(noise(5, 7, 3)).convert(mode).save(path, exif=exif(orientation))
    with Image.open(io.BytesIO(path.read_bytes())) as image:
        shown = np.asarray(ImageOps.exif_transpose(image).convert("RGB"))
    assert opened(path).shapes == [shown.shape] == [(7, 5, 3) if orientation > 4 else (5, 7, 3)]
    np.testing.assert_allclose(read(path)[0], shown / 255, atol=1e-7)


@pytest.mark.parametrize(("colour_type", "channels", "alpha"), [(0, 1, 0), (4, 1, 1), (2, 3, 0), (6, 3, 1)])
def test_sixteen_bit_png(tmp_path, colour_type, channels, alpha):
    samples = np.dstack([DEEP] * channels + [np.full_like(DEEP, 65535)] * alpha)
    path = write_png(tmp_path / "a.png", 3, 1, colour_type, samples)
    assert opened(path).shapes == [(1, 3, channels)]
    np.testing.assert_allclose(read(path)[0], samples[..., :channels] / 65535, atol=1e-7)


@pytest.mark.parametrize(
    "options", [{}, {"byteorder": ">"}, {"compression": "lzw"}, {"planarconfig": "separate"}, {"bigtiff": True}]
)
def test_sixteen_bit_tiff(tmp_path, options):
    colour = np.dstack([DEEP, DEEP[:, ::-1], DEEP // 2])
    stored = colour.transpose(2, 0, 1) if "planarconfig" in options else colour
    tifffile.imwrite(tmp_path / "colour.tif", stored, photometric="rgb", **options)
    tifffile.imwrite(tmp_path / "gray.tif", DEEP)
    np.testing.assert_allclose(read(tmp_path / "colour.tif")[0], colour / 65535, atol=1e-7)
    np.testing.assert_allclose(read(tmp_path / "gray.tif").ravel(), [0, 0.0039, 1], atol=1e-5)


def test_scientific_tiff(tmp_path):
    bands = np.random.default_rng(0).normal(0, 100, (4, 6, 5)).astype(np.float32)
    tifffile.imwrite(tmp_path / "bands.tif", bands, photometric="minisblack", planarconfig="contig")
    tifffile.imwrite(tmp_path / "inverted.tif", np.uint8([[0, 255]]), photometric="miniswhite")
    np.testing.assert_array_equal(read(tmp_path / "bands.tif")[0], bands)
    assert read(tmp_path / "inverted.tif").ravel().tolist() == [1, 0]


def test_each_tiff_page_is_an_example(tmp_path):
    stack = noise(12, 5, 6)
    tifffile.imwrite(tmp_path / "stack.tif", stack)
    assert opened(tmp_path / "stack.tif").names[::11] == ["stack_01", "stack_12"]
    np.testing.assert_allclose(read(tmp_path / "stack.tif")[..., 0], stack / 255, atol=1e-7)
    (tmp_path / "cut.tif").write_bytes((tmp_path / "stack.tif").read_bytes()[:-700])
    with pytest.raises(ConfigError, match=r"cut\.tif"):
        opened(tmp_path / "cut.tif")


@pytest.mark.parametrize("name", ["P.png", "P.bmp", "P.tif", "CMYK.tif", "CMYK.jpg", "YCbCr.tif"])
def test_colours_are_those_a_viewer_shows(tmp_path, name):
    if name == "YCbCr.tif":
        pytest.importorskip("PIL", "13", "before 13, Pillow cannot read uncompressed YCbCr, and such a file is refused")
    Image.new("RGB", (8, 8), (255, 102, 0)).convert(name.split(".")[0]).save(tmp_path / name)
    np.testing.assert_allclose(read(tmp_path / name)[0], np.broadcast_to([1, 0.4, 0], (8, 8, 3)), atol=0.02)


@pytest.mark.parametrize("suffix", ["png", "bmp", "tif"])
def test_one_bit_image(tmp_path, suffix):
    Image.fromarray(np.array([[True, False]])).save(tmp_path / f"a.{suffix}")
    assert read(tmp_path / f"a.{suffix}").ravel().tolist() == [1, 0]


@pytest.mark.parametrize("suffix", ["png", "tif", "webp"])
def test_transparency_is_laid_over_white(tmp_path, suffix):
    path = save_image(tmp_path / f"a.{suffix}", [[[255, 0, 0, 255], [255, 0, 0, 51], [9, 9, 9, 0]]], lossless=True)
    np.testing.assert_allclose(read(path)[0, 0], [[1, 0, 0], [1, 0.8, 0.8], [1, 1, 1]], atol=1e-6)


def test_transparent_colour_key(tmp_path):
    assert read(save_image(tmp_path / "a.png", [[0, 7]], transparency=7)).ravel().tolist() == [0, 1]


@pytest.mark.parametrize("suffix", ["png", "jpg"])
def test_gray_is_luma(tmp_path, suffix):
    path = save_image(tmp_path / f"a.{suffix}", np.broadcast_to([200, 100, 50], (8, 8, 3)))
    np.testing.assert_allclose(read(path, gray=True), (0.299 * 200 + 0.587 * 100 + 0.114 * 50) / 255, atol=1 / 255)


def test_gray_image_fits_a_colour_normalisation():
    assert opened("sample").shapes == [(512, 512, 1)]
    assert read("sample", mean=[0.485, 0.456, 0.406]).shape == (1, 512, 512, 3)


@pytest.mark.parametrize("suffix", ["png", "jpg", "tif", "bmp", "webp"])
@pytest.mark.parametrize("share", [0, 0.01, 0.5, 0.9])
def test_truncated_image_is_refused(tmp_path, suffix, share, capfd):
    path = save_image(tmp_path / f"a.{suffix}", noise(64, 64, 3))
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(ConfigError, match=rf"a\.{suffix}: "):
        read(path)
    assert not capfd.readouterr().err


def test_contents_decide_what_an_image_is(tmp_path):
    assert read(save_image(tmp_path / "a.jpg", [[255]], format="png")).item() == 1
    (tmp_path / "b.png").write_text("<html>404</html>")
    with pytest.raises(ConfigError, match=r"b\.png: it is not a PNG"):
        opened(tmp_path / "b.png")


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp"])
def test_damaged_exif_does_not_hide_the_image(tmp_path, suffix):
    assert read(save_image(tmp_path / f"a.{suffix}", noise(4, 6, 3), exif=b"Exif\0\0not tags")).shape == (1, 4, 6, 3)


def test_animation_is_refused(tmp_path):
    save_image(tmp_path / "a.png", noise(4, 4), save_all=True, append_images=[Image.new("L", (4, 4))])
    with pytest.raises(ConfigError, match="animation"):
        opened(tmp_path / "a.png")


def test_image_past_the_pixel_limit_is_refused_from_its_header(tmp_path):
    with pytest.raises(ConfigError, match="100000x100000 pixels; the limit"):
        opened(write_png(tmp_path / "a.png", 100_000, 100_000, 0, []))


def test_folder_of_mixed_images(tmp_path):
    for name, shape in {"f10.png": (6, 5, 3), "f2.png": (4, 4), "f1.bmp": (4, 4, 3), "f11.png": (4, 4, 3)}.items():
        save_image(tmp_path / name, noise(*shape))
    (tmp_path / "notes.txt").write_text("not an image")
    (tmp_path / "._f1.png").write_text("left by macOS")
    source = opened(tmp_path)
    assert source.names == [path.stem for path in source.files] == ["f1", "f2", "f10", "f11"]
    assert source.shapes == [(4, 4, 3), (6, 5, 3)]
    assert [(start, len(x)) for start, x, _ in source.batches(8, "float32")] == [(0, 2), (2, 1), (3, 1)]
    assert read(tmp_path, resize=3, crop=3).shape == (4, 3, 3, 3)
    assert opened(tmp_path, limit=2).files == source.files[:2]


def test_glob_names_never_collide(tmp_path):
    for name in ["a/x.png", "b/x.png", "b/y.png", "b/y.bmp", "b/y_png.png", "b/=${z}.png"]:
        save_image(tmp_path / name, [[0]])
    assert opened(f"{tmp_path}/**/*").names == ["a_x", "=${z}", "b_x", "y_bmp", "y_png", "y_png_2"]


def test_name_that_starts_with_a_tilde(tmp_path):
    save_image(tmp_path / "~draft.png", [[0]])
    assert opened("~draft.png").names == ["~draft"]


def test_path_that_looks_like_a_glob(tmp_path):
    assert opened(save_image(tmp_path / "é (1) [2]" / "a.png", [[0]]).parent).names == ["a"]


def test_no_picture_is_passed_over_in_silence(tmp_path):
    with pytest.raises(ConfigError, match="holds no images"):
        opened(tmp_path)
    with pytest.raises(ConfigError, match="no image matches"):
        opened(f"{tmp_path}/*.png")
    save_image(tmp_path / "a.png", [[0]])
    (tmp_path / "b.HEIC").write_bytes(b"from a phone")
    with pytest.raises(ConfigError, match=r"b\.HEIC"):
        opened(tmp_path)


@pytest.mark.parametrize("shape", [(1, 1, 1), (1, 1, 3), (37, 1, 3), (40, 53, 1), (300, 211, 3)])
def test_written_png_reads_back(shape):
    pixels = noise(*shape)
    Image.open(io.BytesIO(encode_png(pixels))).verify()
    np.testing.assert_array_equal(np.atleast_3d(Image.open(io.BytesIO(encode_png(pixels)))), pixels)
