"""Blocks of text, images and documents, for prompts and tool results."""

import base64
import mimetypes
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self, TypeAlias

from toolq.errors import InvalidInput

IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
DOCUMENT_TYPES = ("application/pdf", "text/plain")


@dataclass(frozen=True, slots=True)
class Text:
    text: str


@dataclass(frozen=True, slots=True, repr=False)
class _File:
    data: bytes
    media_type: str

    @property
    def base64(self) -> str:
        return base64.b64encode(self.data).decode()

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.media_type}, {len(self.data)} bytes)"

    def _require_type(self, accepted: Sequence[str]) -> None:
        if self.media_type not in accepted:
            kind = type(self).__name__
            raise InvalidInput(f"{kind} takes {', '.join(accepted)}; models do not read {self.media_type!r}.")


@dataclass(frozen=True, slots=True, repr=False)
class Image(_File):
    """A PNG, JPEG, GIF or WebP picture."""

    media_type: str = "image/png"

    def __post_init__(self) -> None:
        self._require_type(IMAGE_TYPES)

    @classmethod
    def from_path(cls, path: str | Path) -> Self:
        return cls(Path(path).read_bytes(), _media_type(path))


@dataclass(frozen=True, slots=True, repr=False)
class Document(_File):
    """A PDF, or plain text in UTF-8."""

    media_type: str = "application/pdf"
    name: str = "document"

    def __post_init__(self) -> None:
        self._require_type(DOCUMENT_TYPES)
        if self.media_type == "text/plain":
            try:
                self.data.decode()
            except UnicodeDecodeError as error:
                raise InvalidInput(
                    f"The document {self.name!r} is not UTF-8 ({error}); save it as UTF-8."
                ) from None

    @classmethod
    def from_path(cls, path: str | Path) -> Self:
        return cls(Path(path).read_bytes(), _media_type(path), Path(path).name)


def _media_type(path: str | Path) -> str:
    guessed = mimetypes.guess_type(path)[0] or Path(path).suffix
    return "text/plain" if guessed.startswith("text/") else guessed


Block: TypeAlias = Text | Image | Document
Content: TypeAlias = str | Sequence[Block]
