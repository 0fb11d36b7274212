"""Compressed observations: RGB PNGs back to back, with nothing between them."""

import io
import struct
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from PIL import Image

from visenc.experiments.envs.interface import Array

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_CHUNK, _HEADER = struct.Struct(">I4s"), struct.Struct(">II5s")
_FRAMING = 12  # a chunk's length, type and checksum
_PLAIN_RGB = bytes([8, 2, 0, 0, 0])  # bit depth, colour type, compression, filter and interlace


class Png(NamedTuple):
    height: int
    width: int
    plain_rgb: bool
    stream: bytes  # its IDAT chunks if `plain_rgb`, otherwise the whole file

    def decode(self) -> Array:
        """uint8 [H, W, 3]"""
        if self.plain_rgb:
            # Straight to Pillow's decoder: opening a file takes as long as inflating a small frame.
            image = Image.frombytes("RGB", (self.width, self.height), self.stream, "zip", "RGB")
        else:
            image = Image.open(io.BytesIO(self.stream), formats=["PNG"]).convert("RGB")
        return np.frombuffer(image.tobytes(), np.uint8).reshape(self.height, self.width, 3)


def split(content: bytes) -> Iterator[Png]:
    """Walks the chunks, since the signature can also occur inside compressed data. Raises ValueError."""
    position = 0
    try:
        while position < len(content):
            if not content.startswith(_SIGNATURE, position):
                raise ValueError("it is not a PNG")
            start, position = position, position + len(_SIGNATURE)
            width, height, format_ = _HEADER.unpack_from(content, position + _CHUNK.size)
            parts, kind = [], b""
            while kind != b"IEND":
                length, kind = _CHUNK.unpack_from(content, position)
                if kind == b"IDAT":
                    parts.append(content[position + _CHUNK.size : position + _CHUNK.size + length])
                position += length + _FRAMING
            plain = format_ == _PLAIN_RGB
            yield Png(height, width, plain, b"".join(parts) if plain else content[start:position])
    except struct.error:
        raise ValueError("its PNG is cut short") from None
