"""Signals and volumes, and what scientific TIFF files say about their axes."""

from pathlib import Path

import numpy as np
import pytest
import tifffile
from input_helpers import all_values, noise, opened, read, save_image
from scipy import ndimage

from runner.errors import ConfigError


@pytest.mark.parametrize(
    "layout", ["w", "wc", "cw", "nw", "nwc", "ncw", "dhw", "dhwc", "cdhw", "ndhw", "ndhwc", "ncdhw"]
)
def test_layouts(layout):
    order = f"n{layout.strip('nc')}c"
    sizes = {axis: size if axis in layout else 1 for axis, size in zip("ndhwc", range(2, 7), strict=True)}
    x = noise(*(sizes[axis] for axis in order))
    np.save("x.npy", stored := np.einsum(f"{order}->{layout}", x))
    np.testing.assert_array_equal(read("x.npy", layout=layout), x)
    assert read("random", shape=list(stored.shape), layout=layout).shape == x.shape
    if "n" in layout:
        np.savez("d.npz", x=stored, y=[0, 1])
        np.testing.assert_allclose(read("d.npz", layout=layout[1:]), x / 255, atol=1e-7)


@pytest.mark.parametrize("layout", ["w", "wc", "nwc"])
@pytest.mark.parametrize(
    "source", [[4, 1, 3], [[4, 1, 3]], [[4], [1], [3]], "volts\n4\n1\n3\n", "t,v\n0,4\n.1,1\n.2,3"]
)
def test_one_row_or_column_is_a_signal(source, layout):
    if isinstance(source, str):
        Path("t.csv").write_text(source)
    assert read("t.csv" if isinstance(source, str) else source, layout=layout).tolist() == [[[4], [1], [3]]]


def test_tables_of_signals():
    Path("t.csv").write_text("time (s),x,y\n0.0,1,2\n0.5,3,4\n1.0,5,6\n")
    assert read("t.csv", layout="wc").tolist() == [[[1, 2], [3, 4], [5, 6]]]
    with pytest.raises(ConfigError, match="wc if each column is a channel"):
        opened("t.csv", layout="w")
    Path("t.csv").write_text("label,a,b,c,d\nup,1,2,3,4\ndown,8,7,6,5\n")
    assert read("t.csv", layout="w")[..., 0].tolist() == [[1, 2, 3, 4], [8, 7, 6, 5]]
    assert read("t.csv", layout="cw", shape=[2, 2])[0].tolist() == [[1, 3], [2, 4]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"source": "random", "shape": [9]}, "input.layout to w"),
        ({"source": np.zeros((2,) * 5)}, "ndhwc or ncdhw"),
        ({"source": "sample", "layout": "w"}, "holds images"),
        ({"source": "digits", "layout": "dhw"}, "holds images"),
        ({"source": [1, 2], "layout": "w", "crop": [1, 1]}, r"n, or \[w\]"),
        ({"source": [1, 2], "layout": "w", "crop": 3}, "does not fit"),
        ({"source": "sample", "shift": 1}, r"\[h, w\]"),
    ],
)
def test_settings_that_do_not_fit_the_axes(options, message):
    with pytest.raises(ConfigError, match=message):
        opened(**options)


@pytest.mark.parametrize(("layout", "size", "shift"), [("nwc", [7], [-2]), ("ndhwc", [4, 6, 5], [1, 0, -2])])
def test_transforms_on_any_axes(layout, size, shift):
    x = noise(2, *size, 2).astype(float)
    enlarged = ndimage.zoom(x, [1, *[2] * len(size), 1], order=1, mode="nearest", grid_mode=True)
    np.testing.assert_allclose(read(x, layout=layout, resize=2 * min(size)), enlarged, atol=1e-3)
    np.testing.assert_allclose(read(x, layout=layout, resize=[2 * n for n in size]), enlarged, atol=1e-3)
    cropped = x[:, *(slice((n - 3) // 2, (n - 3) // 2 + 3) for n in size)]
    expected = (ndimage.shift(cropped, [0, *shift, 0], order=0) - [1, 2]) / 4
    np.testing.assert_array_equal(read(x, layout=layout, crop=3, shift=shift, mean=[1, 2], std=4), expected)


def test_pages_or_slices_make_a_volume():
    volume = noise(11, 5, 6)
    tifffile.imwrite("v.tif", volume)
    for i, pixels in enumerate(volume):
        save_image(Path(f"scan/s{i}.png"), pixels)
    for source, name in (("v.tif", "v"), ("scan", "scan"), ("scan/*.png", "scan")):
        found = opened(source, layout="dhw", limit=1)
        assert found.names == [name]
        np.testing.assert_allclose(all_values(found), volume[None, ..., None] / 255, atol=1e-7)
    save_image(Path("scan/scout.png"), noise(9, 9))
    with pytest.raises(ConfigError, match=r"one size.*scout\.png"):
        opened("scan", layout="dhw")


def test_class_folders_of_volumes():
    for i in range(3):
        save_image(Path(f"d/ill/ann/{i}.png"), noise(5, 6))
        save_image(Path(f"d/ill/bob/{i}.png"), noise(5, 6))
    Path("d/well").mkdir()
    tifffile.imwrite("d/well/eve.tif", noise(3, 5, 6), photometric="minisblack")
    source = opened("d", layout="dhw")
    assert (source.names, source.labels.tolist(), source.shapes) == (["ann", "bob", "eve"], [0, 0, 1], [(3, 5, 6, 1)])


@pytest.mark.parametrize(
    ("kind", "axes"),
    [("imagej", "TZCYX"), ("ome", "TZCYX"), ("ome", "CTZYX"), ("ome", "ZCTYX"), ("shaped", "TCZYX")],
)
def test_hyperstack(kind, axes):
    x = noise(3, 4, 6, 7, 2)
    stored = np.einsum(f"TZYXC->{axes}", x)
    tifffile.imwrite("s.tif", stored, metadata={"axes": axes}, photometric="minisblack", **{kind: True})
    np.testing.assert_allclose(read("s.tif", layout="dhw"), x / 255, atol=1e-7)
    np.testing.assert_allclose(read("s.tif"), x.reshape(12, 6, 7, 2) / 255, atol=1e-7)


@pytest.mark.parametrize("kind", ["imagej", "ome"])
def test_channels_or_colour_frames_alone(kind):
    tifffile.imwrite("c.tif", x := noise(5, 6, 7), metadata={"axes": "CYX"}, **{kind: True})
    np.testing.assert_allclose(read("c.tif"), x.transpose(1, 2, 0)[None] / 255, atol=1e-7)
    np.testing.assert_allclose(read("c.tif", layout="nhw")[..., 0], x / 255, atol=1e-7)
    np.testing.assert_allclose(read("c.tif", layout="dhw")[0, ..., 0], x / 255, atol=1e-7)
    tifffile.imwrite("t.tif", x := noise(2, 6, 7, 3), metadata={"axes": "TYXS"}, **{kind: True})
    np.testing.assert_allclose(read("t.tif"), x / 255, atol=1e-7)


@pytest.mark.parametrize(
    ("dtype", "value", "text"),
    [
        ("f4", -9999, "-9999"),
        ("f4", -9999.9, "-9999.9"),
        ("f4", np.finfo("f4").min, "-3.40282e+38"),
        ("f8", np.finfo("f8").min, "-1.7976931348623157e+308"),
        ("f4", np.nan, "nan"),
        ("i2", -32768, "-32768"),
        ("u1", 0, "0"),
    ],
)
def test_geotiff_no_data(dtype, value, text):
    tifffile.imwrite("g.tif", np.array([[value, 7]], dtype), extratags=[(42113, "s", 0, text, True)])
    assert np.isnan(read("g.tif")).ravel().tolist() == [True, False]
    assert "input.nodata" in opened("g.tif").describe(None)["notes"][0]
    assert read("g.tif", nodata=-1)[0, 0, 0, 0] == -1


@pytest.mark.parametrize("name", ["a.tif", "a.png"])
def test_alpha_is_kept_on_request(name):
    save_image(Path(name), bands := noise(5, 6, 4))
    assert opened(name).shapes == [(5, 6, 3)]
    np.testing.assert_allclose(read(name, alpha="keep")[0], bands / 255, atol=1e-7)


def test_fourth_band_of_floats_is_data():
    tifffile.imwrite("a.tif", bands := noise(5, 6, 4).astype("f4"), photometric="rgb", extrasamples=["unassalpha"])
    np.testing.assert_array_equal(read("a.tif")[0], bands)


@pytest.mark.parametrize("white", [100, 255, 4095, 65535])
@pytest.mark.parametrize(("magic", "channels"), [("P5", 1), ("P6", 3)])
def test_ppm_and_pgm(magic, channels, white):
    samples = np.random.default_rng(0).integers(0, white, (2, 3, channels))
    data = f"{magic}\n# a comment\n3 2\n{white}\n".encode() + samples.astype(">u2" if white > 255 else "u1").tobytes()
    Path("a.pnm").write_bytes(data)
    np.testing.assert_allclose(read("a.pnm")[0], samples / white, atol=1e-7)
    Path("a.pnm").write_bytes(data[:-2])
    with pytest.raises(ConfigError, match=r"a\.pnm"):
        read("a.pnm")
