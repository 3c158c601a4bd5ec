"""Running the `toolq` command as a user does."""

import contextlib
import os
import signal
import subprocess
import tempfile
from pathlib import Path

from tests.support.fleet import ROOT, TOOLQ
from tests.support.waiting import until

_NOT_INHERITED = ("TOOLQ_", "ANTHROPIC_", "OPENAI_", "SHOP_", "FORCE_COLOR", "NO_COLOR", "TTY_", "COLUMNS")


def plain_environ(**variables):
    """That of a newcomer, with examples/ importable from any directory."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith(_NOT_INHERITED)}
    return {**kept, "PYTHONPATH": str(ROOT), **variables}


class Command:
    """A running command. Leaving the `with` block kills it."""

    def __init__(self, *arguments, cwd, program=TOOLQ, **environ):
        self._directory = tempfile.TemporaryDirectory()
        self._out, self._err = (Path(self._directory.name, name) for name in ("out", "err"))
        with self._out.open("w") as out, self._err.open("w") as err:
            self.process = subprocess.Popen(
                [program, *arguments],
                cwd=cwd,
                env=plain_environ(**environ),
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
                start_new_session=True,
            )

    @property
    def out(self):
        return self._out.read_text(errors="replace")

    @property
    def err(self):
        return self._err.read_text(errors="replace")

    async def says(self, words, times=1):
        def has_said():
            return (self.out + self.err).count(words) >= times

        await until(lambda: has_said() or self.process.poll() is not None, timeout=90)
        assert has_said()

    async def exit_code(self):
        await until(lambda: self.process.poll() is not None, timeout=100)
        return self.process.returncode

    def press_ctrl_c(self):
        os.killpg(self.process.pid, signal.SIGINT)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.process.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        print(self.process.args, self.out, self.err, sep="\n")  # pytest shows it if the test failed
        self._directory.cleanup()
