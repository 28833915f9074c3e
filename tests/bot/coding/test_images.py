import random
import struct
import time
import zlib

import anyio
import pytest
from PIL import Image

from bot.coding import images
from bot.coding.images import prepare_image
from bot.problem import Problem
from tests.pictures import opened, saved, screenshot


async def shown(data):
    return opened((await prepare_image(data)).image.data).convert("RGB")


def near(pixel, colour):
    return all(abs(a - b) < 25 for a, b in zip(pixel, colour, strict=True))


@pytest.mark.parametrize(
    ("kind", "mode"),
    [
        *((kind, "RGB") for kind in ("PNG", "JPEG", "WEBP", "AVIF", "BMP", "TIFF")),
        ("GIF", "P"),
        ("PNG", "P"),
        ("PNG", "RGBA"),
        ("JPEG", "CMYK"),
    ],
)
async def test_each_usual_kind_keeps_its_size_and_colour(kind, mode):
    image = await shown(saved(Image.new("RGB", (30, 20), "blue").convert(mode), kind))
    assert image.size == (30, 20) and near(image.getpixel((5, 5)), (0, 0, 255))


async def test_a_phones_photo_stands_upright_and_loses_its_metadata():
    photo, exif = Image.new("RGB", (60, 20), "white"), Image.Exif()
    photo.paste("red", (0, 0, 30, 20))
    exif[0x0112], exif[0x010E] = 6, "taken at home"
    image = opened((await prepare_image(saved(photo, "JPEG", exif=exif))).image.data)
    assert image.size == (20, 60) and near(image.getpixel((10, 5)), (255, 0, 0))
    assert not image.getexif()


@pytest.mark.parametrize("ink", [0, 255])
async def test_a_drawing_on_nothing_stays_visible(ink):
    drawing = Image.new("RGBA", (20, 20), (ink, ink, ink, 0))
    drawing.paste((ink, ink, ink, 255), (0, 0, 5, 5))
    image = await shown(saved(drawing))
    assert abs(image.getpixel((1, 1))[0] - image.getpixel((15, 15))[0]) > 120


async def test_sixteen_bits_of_grey_are_not_all_white():
    image = await shown(saved(Image.new("I;16", (4, 4), 0x4000)))
    assert image.getpixel((0, 0)) == (64, 64, 64)


async def test_noise_comes_within_every_vendors_limit():
    noise = Image.frombytes("RGB", (1700, 1700), random.Random(1).randbytes(3 * 1700**2))
    picture = await prepare_image(saved(noise, "BMP"))
    assert picture.shown_size == (1568, 1568) and len(picture.image.data) <= 800_000


@pytest.mark.parametrize("data", [b"", b"<html>Sign in</html>", b"BMW sales were up\n" * 9])
async def test_other_files_are_no_pictures(data):
    assert await prepare_image(data) is None


def png_that_claims(width, height):
    header = b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)
    data = screenshot((1, 1))
    return data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]


def jpeg_that_claims(width, height, **options):
    data = saved(Image.new("RGB", (17, 19)), "JPEG", **options)
    return data.replace(struct.pack(">HH", 19, 17), struct.pack(">HH", height, width), 1)


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (png_that_claims(8900, 8900), "over 40 million pixels"),
        (png_that_claims(100_000, 100_000), "over 80 million pixels"),
        (png_that_claims(1, 30_000_000), "a side of over 65,535 pixels"),
        (jpeg_that_claims(9000, 9000), "over 80 million pixels"),
        (jpeg_that_claims(8000, 7000, progressive=True), "over 53 million pixels"),
        (jpeg_that_claims(8000, 6000, progressive=True, subsampling=0), "over 26 million pixels"),
        (saved(Image.new("1", (4000, 4000)), "TIFF", compression="group4"), "over 13 million"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_a_vast_image_is_refused_before_it_is_decoded(data, reason):
    with pytest.raises(Problem, match=reason):
        await prepare_image(data)


async def test_a_48_megapixel_photo_is_shown_upright():
    exif = Image.Exif()
    exif[0x0112] = 6
    picture = await prepare_image(saved(Image.new("L", (8000, 6000)), "JPEG", exif=exif))
    assert picture.caption == "6000 × 8000 pixels, shown at 1176 × 1568"


async def test_a_long_screenshot_keeps_its_top_and_its_bottom():
    page = Image.new("P", (1440, 20_000), 1)
    page.putpalette([0, 0, 0, 255, 0, 0, 0, 0, 255])
    page.paste(2, (0, 10_000, 1440, 20_000))
    image = await shown(saved(page))
    assert image.size == (113, 1568)
    assert {image.getpixel((50, y)) for y in range(780)} == {(255, 0, 0)}
    assert {image.getpixel((50, y)) for y in range(790, 1568)} == {(0, 0, 255)}


async def test_images_are_decoded_one_at_a_time(monkeypatch):
    events, convert = [], images._convert

    def watched(data):
        events.append("start")
        time.sleep(0.01)
        events.append(convert(data).size)

    monkeypatch.setattr(images, "_convert", watched)
    async with anyio.create_task_group() as tasks:
        for _ in range(3):
            tasks.start_soon(prepare_image, screenshot((3, 2)))
    assert events == ["start", (3, 2)] * 3


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "GIF", "WEBP", "AVIF", "BMP", "TIFF"])
@pytest.mark.filterwarnings("ignore")
async def test_damage_anywhere_gives_a_picture_or_a_cause(kind):
    dice, whole = random.Random(kind), saved(Image.linear_gradient("L").resize((40, 40)), kind)
    outcomes = set()
    for _ in range(60):
        data = bytearray(whole[: dice.choice([None, dice.randrange(len(whole))])])
        for _ in range(3 * bool(data)):
            data[dice.randrange(len(data))] = dice.randrange(256)
        try:
            outcomes.add(type(await prepare_image(bytes(data))).__name__)
        except Problem:
            outcomes.add("Problem")
    assert "Problem" in outcomes
