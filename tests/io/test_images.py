from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import ExifTags, Image

from dmpcs import DmpcsError
from dmpcs.io.image_encoding import encode_image
from dmpcs.io.images import find_images, read_image

RGB_16_BIT = np.random.default_rng(0).integers(0, 65536, (9, 14, 3), dtype=np.uint16)
RGB = (RGB_16_BIT >> 8).astype(np.uint8)
GRAY = RGB[..., 0]

pytestmark = pytest.mark.usefixtures("working_directory")


@pytest.mark.parametrize(
    "pixels", [RGB_16_BIT / 65535, RGB_16_BIT[..., 0] / 65535], ids=["color", "gray"]
)
@pytest.mark.parametrize(
    ("name", "bits", "step"),
    [
        ("a.png", 8, 1 / 255),
        ("a.PNG", 16, 0),
        ("a.tif", 8, 1 / 255),
        ("a.tif", 16, 0),
        ("a.tiff", 32, 0),
        ("a.npy", 32, 0),
        ("a.bmp", 8, 1 / 255),
        ("a.webp", 8, 1 / 255),
    ],
)
def test_encoded_image_round_trips_at_its_bit_depth(pixels, name, bits, step):
    Path(name).write_bytes(encode_image(pixels, bits, Path(name)))
    image = read_image(Path(name))
    assert image.bits == bits
    np.testing.assert_allclose(image.pixels, pixels, atol=step / 2 + 1e-7)


def test_out_of_range_values_are_clipped_without_wrapping():
    Path("a.png").write_bytes(encode_image(np.array([[-0.2, 1.2]]), 8, Path("a.png")))
    assert read_image(Path("a.png")).pixels.tolist() == [[0, 1]]


def test_palette_opaque_alpha_and_gray_rgb_are_decoded():
    indexed = Image.fromarray(RGB).quantize(16)
    indexed.save("palette.tif")
    expected = np.reshape(indexed.getpalette(), (-1, 3))[np.asarray(indexed)]
    np.testing.assert_allclose(read_image(Path("palette.tif")).pixels, expected / 255)
    for mode in ("RGB", "RGBA", "LA", "P"):
        Image.fromarray(GRAY).convert(mode).save("gray.png")
        np.testing.assert_allclose(read_image(Path("gray.png")).pixels, GRAY / 255)


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_orientation_tag_is_applied(name):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(np.rot90(GRAY)).save(name, exif=exif)
    np.testing.assert_allclose(read_image(Path(name)).pixels, GRAY / 255)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_16_bit_orientation_matches_8_bit(orientation):
    for name, pixels in (("8.tif", RGB), ("16.tif", RGB.astype(np.uint16) * 257)):
        tifffile.imwrite(name, pixels, extratags=[(274, "H", 1, orientation, True)])
    actual_8_bit, actual_16_bit = (read_image(Path(name)).pixels for name in ("8.tif", "16.tif"))
    np.testing.assert_allclose(actual_16_bit, actual_8_bit)


@pytest.mark.parametrize("pixels", [GRAY, RGB_16_BIT[..., 0]])
def test_white_is_zero_tiff_is_inverted(pixels):
    tifffile.imwrite("a.tif", ~pixels, photometric="miniswhite")
    expected = pixels / np.iinfo(pixels.dtype).max
    np.testing.assert_allclose(read_image(Path("a.tif")).pixels, expected)


def test_16_bit_gray_with_alpha_preserves_bit_depth():
    opaque = np.dstack([RGB_16_BIT[..., 0], np.full(GRAY.shape, 65535, np.uint16)])
    Path("a.png").write_bytes(imagecodecs.png_encode(opaque))
    np.testing.assert_allclose(read_image(Path("a.png")).pixels, RGB_16_BIT[..., 0] / 65535)


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda path: None, "No such file"),
        (lambda path: path.write_text("a note"), "not an image"),
        (lambda path: path.write_bytes(Path("img.png").read_bytes()[:900]), "corrupt"),
        (lambda path: Image.fromarray(np.dstack([RGB, GRAY])).save(path), "transparent"),
        (lambda path: tifffile.imwrite(path, np.stack([GRAY] * 5)), "several pages"),
        (lambda path: tifffile.imwrite(path, np.stack([GRAY / 255] * 5)), "several pages"),
        (lambda path: tifffile.imwrite(path, GRAY.astype(np.int16)), "full scale is undefined"),
        (lambda path: tifffile.imwrite(path, GRAY.astype(np.int8)), "full scale is undefined"),
        (lambda path: tifffile.imwrite(path, GRAY * np.float32("nan")), "NaN"),
    ],
)
def test_invalid_image_error_names_file_and_cause(write, message):
    write(Path("bad.tif"))
    with pytest.raises(DmpcsError, match=f"bad.tif.*{message}"):
        read_image(Path("bad.tif"))


def test_find_images_is_recursive_and_omits_hidden_files(working_directory):
    (working_directory / "subdirectory").mkdir()
    for name in ("subdirectory/B.JPG", "._img.png", "notes.txt"):
        (working_directory / name).touch()
    assert find_images(working_directory) == [
        working_directory / "img.png",
        working_directory / "subdirectory/B.JPG",
    ]


@pytest.mark.parametrize("bigtiff", [False, True])
@pytest.mark.parametrize("thumbnail_index", [None, 0, 1])
@pytest.mark.parametrize(
    ("pixels", "full_scale"),
    [(RGB, 255), (RGB_16_BIT, 65535), (GRAY / 255, 1)],
    ids=["8", "16", "64"],
)
def test_tiff_main_page_is_read_and_thumbnail_ignored(pixels, full_scale, thumbnail_index, bigtiff):
    pages = [(pixels, 0)]
    if thumbnail_index is not None:
        pages.insert(thumbnail_index, (GRAY[::2, ::2], tifffile.FILETYPE.REDUCEDIMAGE))
    with tifffile.TiffWriter("a.tif", bigtiff=bigtiff) as writer:
        for page, subfile_type in pages:
            writer.write(page, subfiletype=subfile_type)
    np.testing.assert_allclose(read_image(Path("a.tif")).pixels, pixels / full_scale)


def test_find_images_follows_symlinks_and_stops_at_loops(working_directory):
    for name in ("inputs", "elsewhere"):
        Path(name).mkdir()
    Path("elsewhere/a.png").touch()
    Path("inputs/run").symlink_to("../elsewhere")
    Path("elsewhere/back").symlink_to("../inputs")
    Path("inputs/parent").symlink_to("..")
    Path("inputs/broken.png").symlink_to("absent.png")
    assert find_images(Path("inputs")) == [Path("inputs/broken.png"), Path("inputs/run/a.png")]
