"""Reads the images and PDFs of a request, as strictly as a provider does."""

import base64
import io
import re

from tests.support.provider_script import Said

IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
PDF = "application/pdf"
TOKENS_PER_PAGE = 1800


def read_file(block):
    """Raises `ValueError` for a block that would be refused."""
    match block:
        case {"type": "image", "source": {"type": "base64", "media_type": kind, "data": data}}:
            return _image(kind, data)
        case {"type": "document", "source": {"type": "base64", "media_type": kind, "data": data}}:
            return _pdf(kind, data, block.get("title", ""))
        case {"type": "input_image", "image_url": str(url), "detail": _}:
            return _image(*_parts(url))
        case {"type": "image_url", "image_url": {"url": url}}:
            return _image(*_parts(url))
        case {"type": "input_file", "filename": name, "file_data": url} | {
            "type": "file",
            "file": {"filename": name, "file_data": url},
        } if name.endswith(".pdf"):
            return _pdf(*_parts(url), name)
    raise ValueError(f"Invalid {block['type']} block.")


def _parts(url):
    if not (match := re.fullmatch(r"data:([\w/]+);base64,(.*)", url)):
        raise ValueError("Expected a base64-encoded data URL.")
    return match.groups()


def _image(kind, text):
    from PIL import Image

    data = base64.b64decode(text, validate=True)
    try:
        with Image.open(io.BytesIO(data)) as image:
            image.load()
    except OSError:
        raise ValueError("Could not process image.") from None
    if kind not in IMAGE_TYPES or kind != Image.MIME[image.format]:
        raise ValueError(f"The image does not match its media type {kind}.")
    return Said("file", kind, data=data, tokens=image.width * image.height // 750 + 1)


def _pdf(kind, text, name):
    from pypdf import PdfReader
    from pypdf.errors import PyPdfError

    data = base64.b64decode(text, validate=True)
    if kind != PDF:
        raise ValueError(f"A document must be {PDF}.")
    try:
        pages = len(PdfReader(io.BytesIO(data)).pages)
    except PyPdfError:
        raise ValueError("The PDF is not valid.") from None
    return Said("file", kind, name=name, data=data, tokens=pages * TOKENS_PER_PAGE)
