"""Arguments and options that several commands take."""

from typing import Annotated

from typer import Argument, Option

Target = Annotated[str, Argument(metavar="MODULE:app", help="The app, such as examples.shop:app.")]
RunId = Annotated[str, Argument(metavar="RUN", help="The run's id.")]
CallId = Annotated[str, Argument(metavar="CALL", help="The call's id, as `toolq calls` shows it.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON on stdout.")]
Timeout = Annotated[float | None, Option(min=0, metavar="SECONDS", help="Stop waiting after this long.")]
Host = Annotated[str, Option(help="The address to listen on.")]
Port = Annotated[int, Option(min=0, max=65535, metavar="N", help="The port to listen on.")]
