"""Reads the files that come with a job, and measures them so that their cost can be held."""

import base64
import hashlib
import io
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from roundsman.core.errors import Rejected
from roundsman.core.log.transcript import AttachmentInfo, File
from roundsman.core.values import encodable, one_line
from roundsman.runtime.extras import require

MAX_FILES = 20
MAX_TOTAL_BYTES = 20_000_000
MAX_PAGES = 600
MAX_PIXELS = 64_000_000
IMAGE_FORMATS = ("PNG", "JPEG", "GIF", "WEBP")


@dataclass(frozen=True)
class Attachment:
    """An image or a PDF for the model to see: sent with a job, or returned by a tool."""

    data: bytes = field(repr=False)
    name: str = "attachment"


AttachmentLike = Attachment | bytes | str | os.PathLike[str]


def read_attachments(
    given: Sequence[AttachmentLike], max_bytes: int
) -> tuple[tuple[AttachmentInfo, ...], dict[str, str]]:
    """A description of each file for the log, and their contents in base64, by digest."""
    if not isinstance(given, list | tuple) or len(given) > MAX_FILES:
        raise Rejected("invalid_attachment", f"Attachments must be a list of {MAX_FILES} at most.")
    files = [_load(each, max_bytes) for each in given]
    if sum(len(file.data) for file in files) > MAX_TOTAL_BYTES:
        raise Rejected("too_large", f"The attachments are over {MAX_TOTAL_BYTES} bytes in all.")
    attached = tuple(map(measure, files))
    pairs = zip(attached, files, strict=True)
    return attached, {each.digest: base64.b64encode(file.data).decode() for each, file in pairs}


def _load(given: AttachmentLike, max_bytes: int) -> Attachment:
    if isinstance(given, str | os.PathLike):
        try:
            with Path(given).open("rb") as file:
                given = Attachment(file.read(max_bytes + 1), Path(given).name)
        except (OSError, ValueError) as error:
            raise Rejected("invalid_attachment", f"Cannot read an attachment: {error}") from None
    elif isinstance(given, bytes):
        given = Attachment(given)
    if not (isinstance(given, Attachment) and isinstance(given.data, bytes)):
        raise Rejected("invalid_attachment", "An attachment must be a path, bytes or Attachment.")
    if not isinstance(given.name, str) or not given.name.strip():
        raise Rejected("invalid_attachment", "An attachment's name must be text, and not empty.")
    if len(given.data) > max_bytes:
        raise Rejected("too_large", f"{given.name!r} is over the limit of {max_bytes} bytes.")
    return given


def as_file(file: Attachment) -> File:
    """The attachment as a model is sent it. Raises `Rejected` as `measure` does."""
    return File(**dict(measure(file)), base64=base64.b64encode(file.data).decode())


def measure(file: Attachment) -> AttachmentInfo:
    """Read a file's type and size, or raise `Rejected`."""
    require("attachments", "An attachment")
    try:
        measures = _pdf(file.data) if b"%PDF-" in file.data[:1024] else _image(file.data)
    except Rejected:
        raise
    except Exception as error:  # parsers raise all kinds on a damaged file
        raise Rejected(
            "invalid_attachment",
            f"{file.name!r} is not a valid PNG, JPEG, GIF, WebP or PDF ({type(error).__name__}).",
        ) from None
    if measures.get("pages", 1) not in range(1, MAX_PAGES + 1):
        raise Rejected("invalid_attachment", f"{file.name!r} must have 1 to {MAX_PAGES} pages.")
    return AttachmentInfo(
        digest=hashlib.sha256(file.data).hexdigest()[:32],
        name=one_line(encodable(file.name), 200),
        size_bytes=len(file.data),
        **measures,
    )


# Both libraries are an extra, and slow to import.


def _pdf(data: bytes) -> dict[str, Any]:
    from pypdf import PdfReader

    return {"media_type": "application/pdf", "pages": len(PdfReader(io.BytesIO(data)).pages)}


def _image(data: bytes) -> dict[str, Any]:
    from PIL import Image

    too_large = Rejected("too_large", f"An image may have {MAX_PIXELS} pixels at most.")
    try:
        image = Image.open(io.BytesIO(data), formats=IMAGE_FORMATS)
    except Image.DecompressionBombError:
        raise too_large from None
    with image:
        if image.width * image.height > MAX_PIXELS:
            raise too_large
        kind = str(image.format).lower().replace("mpo", "jpeg")  # as phones save them
        measures = {"media_type": f"image/{kind}", "width": image.width, "height": image.height}
        # A file that was cut short has a valid header, so decode all of it, at the lowest cost.
        image.draft(None, (1, 1))
        image.verify() if kind == "png" else image.load()
    return measures
