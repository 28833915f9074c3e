"""Converts an image into one that every vendor accepts, since a thread may switch models later.

Pillow is imported only when an image is converted.
"""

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
_MAX_SIDE = 1568  # Anthropic shrinks what is larger, and refuses it among many images
_MAX_BYTES = 600_000  # every request repeats each image, and Gemini takes 20 MB in all
# Millions of pixels that take about 200 MB to decode. Only a JPEG can be decoded small, and the
# decoders of WebP, AVIF and TIFF hold several copies.
_MAX_MEGAPIXELS = {"JPEG": 80, "MPO": 80, "PNG": 40, "GIF": 40, "BMP": 40}
_DEFAULT_MAX_MEGAPIXELS = 13
_MAX_PROGRESSIVE_SAMPLES = 80_000_000  # two bytes each, at whatever size it is decoded
_MAX_SOURCE_SIDE = 65_535  # each row takes memory, however narrow it is
_STRIP_PIXELS = 500_000
_EXIF_ORIENTATION = 0x0112
_LIGHT_THRESHOLD = 200  # of 255
_ONE_AT_A_TIME = anyio.CapacityLimiter(1)


@dataclass(frozen=True)
class PreparedImage:
    """An image that is ready for a model, with its size before and after shrinking."""

    image: Image
    size: tuple[int, int]
    shown_size: tuple[int, int]

    @property
    def caption(self) -> str:
        whole, shown = (f"{width} × {height}" for width, height in (self.size, self.shown_size))
        return f"{whole} pixels" if shown == whole else f"{whole} pixels, shown at {shown}"


async def prepare_image(data: bytes) -> PreparedImage | None:
    """Return the bytes as an image for a model, or None if they are no image of a known format.

    Raises a `Problem` if the image is damaged or too large.
    """
    if b"\0" not in data:  # a text that starts with "BM" would pass for a damaged bitmap
        return None
    return await anyio.to_thread.run_sync(_convert, data, limiter=_ONE_AT_A_TIME)


def _convert(data: bytes) -> PreparedImage | None:
    from PIL import Image as Pillow
    from PIL import ImageOps, UnidentifiedImageError

    try:
        with closing(Pillow.open(BytesIO(data), formats=_FORMATS)) as source:
            _check_size(source)
            size, is_photo = source.size, source.format in ("JPEG", "MPO")
            pixels = _reduced(source)
            orientation = source.getexif().get(_EXIF_ORIENTATION)
        pixels.thumbnail((_MAX_SIDE, _MAX_SIDE), Pillow.Resampling.LANCZOS)
        if orientation in range(2, 9):
            pixels.getexif()[_EXIF_ORIENTATION] = orientation
            ImageOps.exif_transpose(pixels, in_place=True)
    except UnidentifiedImageError:
        return None
    except Pillow.DecompressionBombError:
        raise Problem(f"it has over {max(_MAX_MEGAPIXELS.values())} million pixels") from None
    except Problem:
        raise
    except Exception:  # each decoder fails in its own ways
        raise Problem("the image is damaged") from None
    upright = size[::-1] if orientation in range(5, 9) else size
    return PreparedImage(_encoded(_opaque(pixels), is_photo), upright, pixels.size)


def _check_size(source: "Pixels") -> None:
    """Raise a `Problem` if decoding the image would take too much memory."""
    count = source.width * source.height
    limit = _MAX_MEGAPIXELS.get(source.format or "", _DEFAULT_MAX_MEGAPIXELS)
    if source.info.get("progressive") and (layers := getattr(source, "layer", None)):
        rates = [across * down for _, across, down, _ in layers]
        limit = _MAX_PROGRESSIVE_SAMPLES * max(rates) // sum(rates) // 10**6
    if count > limit * 10**6:
        raise Problem(f"it has over {limit} million pixels")
    if max(source.size) > _MAX_SOURCE_SIDE:
        raise Problem(f"it has a side of over {_MAX_SOURCE_SIDE:,} pixels")


def _reduced(source: "Pixels") -> "Pixels":
    """Decode the image as RGB or RGBA, at less than twice the size to be shown.

    It works in strips, because each conversion makes a copy.
    """
    from PIL import Image as Pillow

    scale = max(max(source.size) // _MAX_SIDE, 1)
    source.draft(None, (max(source.width // scale, 1), max(source.height // scale, 1)))
    source.load()
    width, height = source.size
    factor = max(max(width, height) // _MAX_SIDE, 1)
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
    """Put a transparent image on a background that contrasts with it.

    Vendors drop transparency, which can leave black text on black.
    """
    from PIL import Image as Pillow
    from PIL import ImageStat

    if pixels.mode == "RGB":
        return pixels
    alpha = pixels.getchannel("A")
    ink = ImageStat.Stat(pixels.convert("L"), alpha)
    is_light = ink.count[0] and ink.mean[0] > _LIGHT_THRESHOLD
    background = Pillow.new("RGB", pixels.size, "dimgray" if is_light else "white")
    background.paste(pixels, mask=alpha)
    return background


def _encoded(pixels: "Pixels", is_photo: bool) -> Image:
    """Encode the image without metadata, as a PNG if that fits and otherwise as a JPEG.

    PNG keeps small text sharp. A photo is always a JPEG.
    """
    pixels.info.clear()
    if not is_photo:
        pixels.save(file := BytesIO(), "PNG")
        if file.tell() <= _MAX_BYTES:
            return Image(media_type="image/png", data=b64encode(file.getvalue()).decode())
    for quality in (85, 60, 35, 10):
        pixels.save(file := BytesIO(), "JPEG", quality=quality)
        if file.tell() <= _MAX_BYTES:
            break
    return Image(media_type="image/jpeg", data=b64encode(file.getvalue()).decode())
