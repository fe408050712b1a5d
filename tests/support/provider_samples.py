"""Small, sound images and PDFs."""

import io

from PIL import Image
from pypdf import PdfWriter


def image(format="PNG", size=(64, 48)):
    file = io.BytesIO()
    Image.effect_mandelbrot(size, (-2, -1, 1, 1), 50).save(file, format)
    return file.getvalue()


def pdf(pages=1, password=None):
    file, writer = io.BytesIO(), PdfWriter()
    for _ in range(pages):
        writer.add_blank_page(200, 200)
    if password:
        writer.encrypt(password)
    writer.write(file)
    return file.getvalue()
