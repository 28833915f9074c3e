"""Turns a picture into one that every vendor takes, since a thread may switch models later."""

from base64 import b64encode
from dataclasses import dataclass
from io import BytesIO
from typing import TYPE_CHECKING

import anyio.to_thread

from bot.agent.messages import Image
from bot.problem import Problem

if TYPE_CHECKING:
    from PIL.Image import Image as Pixels

_FORMATS = ("PNG", "JPEG", "GIF", "WEBP", "AVIF", "BMP", "TIFF")
_LONGEST_SIDE = 1568  # Anthropic shrinks what is larger, and refuses it among many images
_MOST_BYTES = 600_000  # each is sent again at every turn, and Gemini takes 20 MB in all
_MOST_PIXELS = 80_000_000
_LIGHT = 200  # of 255


@dataclass(frozen=True)
class Picture:
    image: Image
    size: tuple[int, int]
    shown: tuple[int, int]

    @property
    def caption(self) -> str:
        whole = "{} × {} pixels".format(*self.size)
        return (
            whole if self.shown == self.size else whole + ", shown at {} × {}".format(*self.shown)
        )


async def as_picture(data: bytes) -> Picture | None:
    """None if it is no image of a known kind. A `Problem` says what is wrong with one."""
    if b"\0" not in data:  # a text that starts with "BM" would pass for a damaged bitmap
        return None
    return await anyio.to_thread.run_sync(_convert, data)


def _convert(data: bytes) -> Picture | None:
    from PIL import Image as Pillow
    from PIL import ImageOps, UnidentifiedImageError

    try:
        pixels: Pixels = Pillow.open(BytesIO(data), formats=_FORMATS)
        if pixels.width * pixels.height > _MOST_PIXELS:
            raise Pillow.DecompressionBombError
        is_photo = pixels.format in ("JPEG", "MPO")
        ImageOps.exif_transpose(pixels, in_place=True)
        size = pixels.size
        pixels = _opaque(pixels)
    except UnidentifiedImageError:
        return None
    except Pillow.DecompressionBombError:
        raise Problem(f"it has over {_MOST_PIXELS // 10**6} million pixels") from None
    except Exception:  # each decoder fails in its own ways
        raise Problem("the image is damaged") from None
    pixels.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE), Pillow.Resampling.LANCZOS)
    return Picture(_encoded(pixels, is_photo), size, pixels.size)


def _opaque(pixels: "Pixels") -> "Pixels":
    """Vendors drop transparency, which can leave black text on black."""
    from PIL import Image as Pillow
    from PIL import ImageStat

    if pixels.mode.startswith("I"):  # 16 bits of grey, which `convert` would clip to white
        pixels = pixels.convert("I").point(lambda value: value / 256)
    if not pixels.has_transparency_data:
        return pixels.convert("RGB")
    pixels = pixels.convert("RGBA")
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
