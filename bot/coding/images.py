"""Turns a picture into one that every vendor takes, since a thread may switch models later."""

from base64 import b64encode
from contextlib import closing
from dataclasses import dataclass
from io import BytesIO
from math import ceil
from typing import TYPE_CHECKING

import anyio
import anyio.to_thread

from bot.agent.messages import Image
from bot.problem import Problem

if TYPE_CHECKING:
    from PIL.Image import Image as Pixels

_FORMATS = ("PNG", "JPEG", "GIF", "WEBP", "AVIF", "BMP", "TIFF")
_LONGEST_SIDE = 1568  # Anthropic shrinks what is larger, and refuses it among many images
_MOST_BYTES = 600_000  # each is sent again at every turn, and Gemini takes 20 MB in all
# Millions of pixels that take about 200 MB to decode. Only a JPEG can be decoded small, and the
# decoders of WebP, AVIF and TIFF hold several copies.
_MOST_MEGAPIXELS = {"JPEG": 80, "MPO": 80, "PNG": 40, "GIF": 40, "BMP": 40}
_MOST_MEGAPIXELS_OTHERWISE = 13
_MOST_PROGRESSIVE_SAMPLES = 80_000_000  # two bytes each, at whatever size it is decoded
_LONGEST_SIDE_TAKEN = 65_535  # each row has a cost of its own
_STRIP_PIXELS = 500_000
_ORIENTATION = 0x0112
_LIGHT = 200  # of 255
_ONE_AT_A_TIME = anyio.CapacityLimiter(1)


@dataclass(frozen=True)
class Picture:
    image: Image
    size: tuple[int, int]
    shown: tuple[int, int]

    @property
    def caption(self) -> str:
        whole, shown = (f"{width} × {height}" for width, height in (self.size, self.shown))
        return f"{whole} pixels" if shown == whole else f"{whole} pixels, shown at {shown}"


async def as_picture(data: bytes) -> Picture | None:
    """None if it is no image of a known kind. A `Problem` says what is wrong with one."""
    if b"\0" not in data:  # a text that starts with "BM" would pass for a damaged bitmap
        return None
    return await anyio.to_thread.run_sync(_convert, data, limiter=_ONE_AT_A_TIME)


def _convert(data: bytes) -> Picture | None:
    from PIL import Image as Pillow
    from PIL import ImageOps, UnidentifiedImageError

    try:
        with closing(Pillow.open(BytesIO(data), formats=_FORMATS)) as source:
            _check_size(source)
            size, is_photo = source.size, source.format in ("JPEG", "MPO")
            pixels = _reduced(source)
            orientation = source.getexif().get(_ORIENTATION)
        pixels.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE), Pillow.Resampling.LANCZOS)
        if orientation in range(2, 9):
            pixels.getexif()[_ORIENTATION] = orientation
            ImageOps.exif_transpose(pixels, in_place=True)
    except UnidentifiedImageError:
        return None
    except Pillow.DecompressionBombError:
        raise Problem(f"it has over {max(_MOST_MEGAPIXELS.values())} million pixels") from None
    except Problem:
        raise
    except Exception:  # each decoder fails in its own ways
        raise Problem("the image is damaged") from None
    upright = size[::-1] if orientation in range(5, 9) else size
    return Picture(_encoded(_opaque(pixels), is_photo), upright, pixels.size)


def _check_size(source: "Pixels") -> None:
    count = source.width * source.height
    most = _MOST_MEGAPIXELS.get(source.format or "", _MOST_MEGAPIXELS_OTHERWISE)
    if source.info.get("progressive") and (layers := getattr(source, "layer", None)):
        rates = [across * down for _, across, down, _ in layers]
        most = _MOST_PROGRESSIVE_SAMPLES * max(rates) // sum(rates) // 10**6
    if count > most * 10**6:
        raise Problem(f"it has over {most} million pixels")
    if max(source.size) > _LONGEST_SIDE_TAKEN:
        raise Problem(f"it has a side of over {_LONGEST_SIDE_TAKEN:,} pixels")


def _reduced(source: "Pixels") -> "Pixels":
    """Under twice the size to be shown. It goes in strips, as each conversion makes a copy."""
    from PIL import Image as Pillow

    scale = max(max(source.size) // _LONGEST_SIDE, 1)
    source.draft(None, (max(source.width // scale, 1), max(source.height // scale, 1)))
    source.load()
    width, height = source.size
    factor = max(max(width, height) // _LONGEST_SIDE, 1)
    mode = "RGBA" if source.has_transparency_data else "RGB"
    reduced = Pillow.new(mode, (ceil(width / factor), ceil(height / factor)))
    rows = ceil(_STRIP_PIXELS / width / factor) * factor
    for top in range(0, height, rows):
        strip = source.crop((0, top, width, min(top + rows, height)))
        if strip.mode.startswith("I"):  # 16 bits of grey, which `convert` would clip to white
            strip = strip.convert("I").point(lambda value: value / 256)
        reduced.paste(strip.convert(mode).reduce(factor), (0, top // factor))
    return reduced


def _opaque(pixels: "Pixels") -> "Pixels":
    """Vendors drop transparency, which can leave black text on black."""
    from PIL import Image as Pillow
    from PIL import ImageStat

    if pixels.mode == "RGB":
        return pixels
    alpha = pixels.getchannel("A")
    ink = ImageStat.Stat(pixels.convert("L"), alpha)
    is_light = ink.count[0] and ink.mean[0] > _LIGHT
    ground = Pillow.new("RGB", pixels.size, "dimgray" if is_light else "white")
    ground.paste(pixels, mask=alpha)
    return ground


def _encoded(pixels: "Pixels", is_photo: bool) -> Image:
    """PNG keeps small text sharp. Nothing of the original's metadata goes along."""
    pixels.info.clear()
    if not is_photo:
        pixels.save(file := BytesIO(), "PNG")
        if file.tell() <= _MOST_BYTES:
            return Image(media_type="image/png", data=b64encode(file.getvalue()).decode())
    for quality in (85, 60, 35, 10):
        pixels.save(file := BytesIO(), "JPEG", quality=quality)
        if file.tell() <= _MOST_BYTES:
            break
    return Image(media_type="image/jpeg", data=b64encode(file.getvalue()).decode())
