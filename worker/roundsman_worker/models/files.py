"""Attachments, as providers take them."""

from roundsman.core.log.transcript import File


def is_image(file: File) -> bool:
    return file.media_type.startswith("image/")


def data_url(file: File) -> str:
    return f"data:{file.media_type};base64,{file.base64}"


def inline_pdf(file: File) -> dict[str, str]:
    """OpenAI tells a file's type by its name."""
    name = file.name if file.name.endswith(".pdf") else f"{file.name}.pdf"
    return {"filename": name, "file_data": data_url(file)}
