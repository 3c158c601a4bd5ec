"""What an operation's request is made of: its path, its parameters and its body."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qsl, quote, unquote

from toolq.core.checks import is_header_name
from toolq.declare.openapi import media
from toolq.declare.openapi.document import Document, Json, Unsupported, as_text, expect
from toolq.declare.openapi.styles import Style, to_json
from toolq.errors import InvalidInput

# Headers that carry credentials, frame the message, or send it to another host, path or method.
_RESERVED_HEADER = re.compile(
    r"authorization|cookie|host|accept|accept-encoding|connection|keep-alive|expect|te|trailer|transfer-encoding"
    r"|upgrade|forwarded|(content|proxy|x-forwarded)-.*|x-(http-)?method(-override)?|x-(original|rewrite)-url"
)
_IDEMPOTENCY_HEADER = re.compile(r"(x-)?idempotency-key")
_PLACEHOLDER = re.compile(r"\{([^{}]+)\}")
_ANY_TEXT = {"type": "string"}
_URL_SAFE = "/%:@!$&'()*+,;="


class PathTemplate:
    """A path such as `/orders/{id}`. Some specs add a fixed query, or a fragment to tell operations apart."""

    def __init__(self, path: str) -> None:
        route, _, query = path.partition("#")[0].partition("?")
        if not route.startswith("/") or route.startswith("//") or _climbs(route):
            raise Unsupported("its path must start with one / and have no . or .. segment")
        if _PLACEHOLDER.search(query):
            raise Unsupported("its path has a placeholder after the ?: declare that as a query parameter")
        pieces = _PLACEHOLDER.split(route)
        self.literals = [quote(literal, safe=_URL_SAFE) for literal in pieces[::2]]
        self.names = pieces[1::2]
        self.query = quote(query, safe=_URL_SAFE)
        self.query_names = [name for name, _ in parse_qsl(query, keep_blank_values=True)]

    def fill(self, encoded: dict[str, str]) -> str:
        path = self.literals[0]
        for name, literal in zip(self.names, self.literals[1:], strict=True):
            path += encoded[name] + literal
        if _climbs(path):
            names = ", ".join(map(repr, self.names))
            raise InvalidInput(
                f"A value in the URL's path ({names}) cannot be, or have as a segment, '.' or '..'."
            )
        return path


def _climbs(path: str) -> bool:
    # Judged after decoding, as some proxies decode %2F before they resolve dots.
    segments = re.split(r"[/\\]", unquote(path))
    return any(segment.partition(";")[0].strip() in (".", "..") for segment in segments)


@dataclass(frozen=True)
class Parameter:
    location: str
    style: Style
    required: bool
    description: str
    schema: Any  # as the spec has it
    content: "Body | None" = None  # how it is written, if it is the whole query

    @property
    def name(self) -> str:
        return self.style.name

    @property
    def key(self) -> tuple[str, str]:
        return _key(self.location, self.name)

    @property
    def is_reserved(self) -> bool:
        return self.location == "header" and bool(_RESERVED_HEADER.fullmatch(self.key[1]))

    @property
    def is_idempotency_key(self) -> bool:
        return self.location == "header" and bool(_IDEMPOTENCY_HEADER.fullmatch(self.key[1]))


def _key(location: str, name: str) -> tuple[str, str]:
    # Behind CGI and WSGI, X_Api_Key and x-api-key are one header.
    return location, name.lower().replace("_", "-") if location == "header" else name


def read_credentials(document: Document) -> set[tuple[str, str]]:
    """The keys of the parameters in which the spec's security schemes carry a secret."""
    if document.is_swagger:
        declared = document.resolve(document.root.get("securityDefinitions"), "`securityDefinitions`")
    else:
        components = document.resolve(document.root.get("components"), "`components`")
        declared = document.resolve(components.get("securitySchemes"), "`securitySchemes`")
    schemes = [document.resolve(scheme, "a security scheme") for scheme in declared.values()]
    return {
        _key(as_text(scheme.get("in")), as_text(scheme["name"])) for scheme in schemes if "name" in scheme
    }


def read_parameters(document: Document, template: PathTemplate, declared: Iterable[Json]) -> list[Parameter]:
    """A later declaration replaces an earlier one, as an operation's replaces its path's."""
    parameters = (_read_parameter(document, item) for item in declared)
    by_key = {parameter.key: parameter for parameter in parameters}
    for name in template.names:
        undeclared = {"name": name, "in": "path", "schema": _ANY_TEXT}
        by_key.setdefault(("path", name), _read_parameter(document, undeclared))
    return [each for each in by_key.values() if each.location != "path" or each.name in template.names]


def _read_parameter(document: Document, declaration: Json) -> Parameter:
    name, location = as_text(declaration.get("name")), as_text(declaration.get("in"))
    if not name or (location == "header" and not is_header_name(name)):
        raise Unsupported(f"a {location} parameter has the invalid name {name!r}")
    content_type, holder = next(iter(media.contents(document, declaration).items()), (None, declaration))
    content = None
    if location == "querystring":
        content = Body(content_type or media.FORM, False, "", holder.get("schema"), _read_form_styles(holder))
    return Parameter(
        location,
        Style.read(name, location, declaration, as_json=media.is_json(content_type)),
        required=location == "path" or expect(declaration.get("required"), bool, f"`required` of {name!r}"),
        description=as_text(declaration.get("description")).strip(),
        schema=holder.get("schema"),
        content=content,
    )


@dataclass(frozen=True)
class Body:
    content_type: str
    required: bool
    description: str
    schema: Any  # as the spec has it
    styles: dict[str, Style]  # of the form fields that declare one

    @property
    def is_form(self) -> bool:
        return media.essence(self.content_type) == media.FORM

    def style(self, field: str) -> Style:
        return self.styles.get(field) or Style(field, "form", explode=True)

    def encode(self, value: Any, declared_fields: Iterable[str]) -> bytes:
        if not self.is_form:
            return to_json(value).encode()
        if not isinstance(value, dict):
            raise InvalidInput("The body is sent as a form, so it must be an object.")
        taken = {name.lower() for name in (*value, *declared_fields)}
        pairs: list[str] = []
        for name, item in value.items():
            if item is not None:
                pairs += self.style(name).query(
                    item if name in self.styles else _objects_as_json(item), taken
                )
        return "&".join(pairs).encode()


def _objects_as_json(value: Any) -> Any:
    """What OpenAPI prescribes for a form field that declares no style."""
    if isinstance(value, list):
        return [to_json(item) if isinstance(item, dict | list) else item for item in value]
    return to_json(value) if isinstance(value, dict) else value


def read_body(document: Document, declared: object) -> Body | None:
    declaration = document.resolve(declared, "`requestBody`")
    contents = media.contents(document, declaration)
    for declared_type, content in contents.items():
        content_type = media.concrete(declared_type)
        if media.is_json(content_type) or media.essence(content_type) == media.FORM:
            return Body(
                content_type,
                required=expect(declaration.get("required"), bool, "`required` of the body"),
                description=as_text(declaration.get("description")).strip(),
                schema=content.get("schema"),
                styles=_read_form_styles(content),
            )
    if contents:
        raise Unsupported(
            f"its body is {' or '.join(contents)}, and only JSON and URL-encoded forms are sent"
        )
    return None


def _read_form_styles(content: Json) -> dict[str, Style]:
    styles = {}
    for name, declared in expect(content.get("encoding"), dict, "`encoding`").items():
        encoding = expect(declared, dict, f"the encoding of {name!r}")
        styled = bool(encoding.keys() & {"style", "explode", "allowReserved"})
        if styled or media.is_json(as_text(encoding.get("contentType"))):
            styles[name] = Style.read(name, "query", encoding, as_json=not styled)
    return styles
