"""Declares a service's OpenAPI operations as tools."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from toolq.errors import ConfigurationError, InvalidInput, ToolError
from toolq.logs import log
from toolq.openapi.importer import load
from toolq.openapi.names import suggest
from toolq.openapi.operation import Operation
from toolq.tools.call import Call, current_call
from toolq.tools.tool import AnyTool, ToolOptions, declare_tool

if TYPE_CHECKING:
    from toolq.service import Service

Fixed: TypeAlias = Mapping[str, str | Callable[[Call], Any]]


class OpenAPITools(list[AnyTool]):
    """The imported tools. `skipped` gives the reason for each operation that could not be imported."""

    skipped: dict[str, str]


def _fixed_value(name: str, source: str | Callable[[Call], Any], call: Call) -> Any:
    value = source(call) if callable(source) else call.context.get(source)
    if value is None:  # an absent filter could widen the request to everyone's data
        raise ToolError(f"This call did not run: the application gave no value for {name!r}.")
    return value


def _function(service: "Service", operation: Operation, fixed: Fixed) -> Callable[..., Any]:
    async def send(**arguments: Any) -> Any:
        call = current_call.get()
        arguments |= {name: _fixed_value(name, source, call) for name, source in fixed.items()}
        try:
            request = operation.request(arguments)
        except InvalidInput as error:
            raise ToolError(f"This call did not run: {error}") from None
        headers = dict(request.headers)
        if operation.idempotency_header or operation.effect == "write":
            headers[operation.idempotency_header or "Idempotency-Key"] = call.id
        return await service.http.request(
            request.method,
            request.target,
            headers=headers,
            content=request.body,
            # The worker reads these: this request is all that the tool does, and its answer has a schema.
            extensions={"toolq.only_request": True, "toolq.check": operation.check_response},
        )

    return send


def _refuse_unused(what: str, names: Mapping[str, Any], known: set[str]) -> None:
    for name in names.keys() - known:
        raise ConfigurationError(f"No imported operation has the {what} {name!r}: {suggest(name, known)}")


def import_tools(
    service: "Service",
    spec: str | Path | Mapping[str, Any],
    include: Sequence[str] | None,
    fixed: Fixed,
    overrides: Mapping[str, ToolOptions],
    options: ToolOptions,
) -> OpenAPITools:
    imported = load(spec, include=include)
    operations = imported.operations
    _refuse_unused("id", overrides, {name for each in operations for name in (each.id, each.name)})
    _refuse_unused("parameter", fixed, {name for each in operations for name in each.schema["properties"]})
    tools = OpenAPITools()
    tools.skipped = dict(imported.skipped)
    for operation in operations:
        own = {name: source for name, source in fixed.items() if name in operation.schema["properties"]}
        settings = {
            "name": operation.name,
            "description": operation.description,
            "effect": operation.effect,
            **options,
            **overrides.get(operation.id, overrides.get(operation.name, {})),
            "service": service,
        }
        schema = operation.without(own) if own else operation.schema
        tools.append(
            service.app._register(declare_tool(_function(service, operation, own), settings, schema))
        )
    for name, reason in tools.skipped.items():
        log.warning("An operation was not imported", service=service.name, operation=name, reason=reason)
    return tools
