"""A prompt with `{column}` fields."""

import re
import unicodedata
from collections.abc import Mapping

from toolq import InvalidInput

_PART = re.compile(r"\{\{|\}\}|\{([^{}]+)\}")


def column_key(name: str) -> str:
    """ "Invoice ID", "invoice-id" and "invoice_id" are one name."""
    words = unicodedata.normalize("NFKC", name).replace("\ufeff", "").casefold().strip()
    return re.sub(r"[\s-]+", "_", words)


class Template:
    """Not `str.format`, whose fields can reach attributes, and cannot name a column such as "No."."""

    def __init__(self, text: str) -> None:
        self._text = text
        self.fields = list(dict.fromkeys(column_key(name) for name in _PART.findall(text) if name))
        if not self.fields:
            raise InvalidInput(
                "The prompt names no column, so every row would ask the same; "
                'write one in braces, as in "Check invoice {invoice_id}".'
            )

    def fill(self, values: Mapping[str, str]) -> str:
        """In one pass, so that braces in a value are only text."""
        return _PART.sub(lambda part: values[column_key(part[1])] if part[1] else part[0][0], self._text)
