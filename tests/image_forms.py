"""One picture, saved in every way that fbjax must read."""

import numpy as np
import pillow_heif
from PIL import Image, PngImagePlugin

from tests.untidy import mistyped_exif

GREY = np.kron([[40, 100], [160, 220]], np.ones((16, 16))).astype(np.uint8)
UPRIGHT = Image.fromarray(GREY)


def rotated(path, image=UPRIGHT):
    exif = Image.Exif()
    exif[0x0112] = 6
    image.rotate(90).save(path, exif=exif)


def declaring_12_bits(values):
    chunks = PngImagePlugin.PngInfo()
    chunks.add(b"sBIT", bytes([12]))
    return lambda path: Image.fromarray(values).save(path, pnginfo=chunks)


TWELVE_BITS = GREY.astype(np.uint16) * 16
WIDE = Image.fromarray(np.pad(GREY, [(0, 0), (8, 8)], "edge")).rotate(90, expand=True)
SAVERS = {
    "rotated.tif": lambda path: WIDE.save(path, tiffinfo={274: 6}),
    "mistyped.jpg": lambda path: UPRIGHT.rotate(90).save(path, exif=mistyped_exif(), quality=95),
    "garbled exif.png": lambda path: UPRIGHT.save(path, exif=b"Exif\0\0no tags here"),
    "phone.HEIC": lambda path: pillow_heif.from_pillow(UPRIGHT).save(path, quality=-1),
    "12 bits.png": declaring_12_bits(TWELVE_BITS),
    "12 bits, scaled.png": declaring_12_bits(TWELVE_BITS * 16),
    "12 bits.tif": lambda path: Image.fromarray(TWELVE_BITS).save(path, tiffinfo={281: 4095}),
    "grey.png": UPRIGHT.save,
    "Été à Noël.JPG": lambda path: UPRIGHT.convert("RGB").save(path, quality=95),
    "rotated.jpeg": rotated,
    "palette.gif": UPRIGHT.convert("RGB").quantize(4).save,
    "alpha.png": Image.merge("LA", [Image.new("L", (32, 32)), Image.fromarray(255 - GREY)]).save,
    "print.jpg": lambda path: UPRIGHT.convert("CMYK").save(path, quality=95),
    "deep.png": Image.fromarray(GREY.astype(np.uint16) * 257).save,
    "deep.tiff": Image.fromarray(GREY.astype(np.uint16) * 257).save,
    "deep rotated.png": lambda path: rotated(path, Image.fromarray(GREY.astype(np.uint16) * 257)),
    "whole numbers.tif": Image.fromarray(GREY.astype(np.int32)).save,
    "shares.tif": Image.fromarray(GREY.astype(np.float32) / 255).save,
    "wide.bmp": Image.fromarray(np.pad(GREY, [(0, 0), (30, 30)], "edge")).save,
    "misnamed.jpg": lambda path: UPRIGHT.save(path, "PNG"),
}
