"""Images as people attach them, and as a model gets them."""

from base64 import b64decode
from io import BytesIO

from PIL import Image


def saved(image, kind="PNG", **options):
    image.save(file := BytesIO(), kind, **options)
    return file.getvalue()


def screenshot(size=(3000, 2000), colour="red"):
    return saved(Image.new("RGB", size, colour))


def opened(data):
    return Image.open(BytesIO(b64decode(data)))
