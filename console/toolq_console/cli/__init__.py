"""The `toolq` command.

Importing `toolq` takes most of a second and `--help` should not, so commands import what they need as they run.
"""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import typer
from typer.core import TyperGroup

from toolq_console.cli import deciding, inspecting, serving, stand_ins, starting
from toolq_console.cli.exits import exit_code_for

_SECTIONS: dict[str, list[Callable[..., None]]] = {
    "Try": [starting.demo, starting.run, starting.call, serving.dev],
    "Deploy": [serving.worker, serving.orchestrator, serving.serve],
    "Look": [
        inspecting.status,
        inspecting.runs,
        inspecting.show,
        inspecting.follow,
        inspecting.calls,
        inspecting.tools,
    ],
    "Act": [
        deciding.approve,
        deciding.deny,
        deciding.resolve,
        deciding.cancel,
        deciding.retry,
        deciding.pause,
        deciding.resume,
    ],
    "Stand-ins": [stand_ins.scripted_model],
}


def _name(command: Callable[..., None]) -> str:
    return command.__name__.replace("_", "-")


class _InSections(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, self.commands))
        for title, commands in _SECTIONS.items():
            rows = [(_name(each).ljust(width), (each.__doc__ or "").splitlines()[0]) for each in commands]
            with formatter.section(title):
                formatter.write_dl(rows)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        print(f"toolq {version('toolq')}")
        raise typer.Exit


def _top(
    version: bool = typer.Option(
        False, "--version", callback=_print_version, help="Show the version and exit."
    ),
) -> None:
    """Run an LLM's tool calls on Celery workers. New here? Try `toolq demo`."""


def _build() -> typer.Typer:
    cli = typer.Typer(
        cls=_InSections,
        callback=_top,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,  # rich's help doubles the time to start
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["--help", "-h"], "max_content_width": 100},
    )
    for commands in _SECTIONS.values():
        for command in commands:
            cli.command(_name(command))(command)
    cli.command(_name(serving.dev_stack), hidden=True)(serving.dev_stack)
    return cli


def main(arguments: Sequence[str] | None = None) -> None:
    """Always exits. An error that toolq foresaw is one sentence on stderr."""
    try:
        _build()(arguments, prog_name="toolq")
    except Exception as error:
        if (code := exit_code_for(error)) is None:
            raise
        from toolq_console.terminal import note

        note(str(error), "red")
        sys.exit(code)
