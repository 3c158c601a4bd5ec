import json
import sys
import types
from dataclasses import dataclass

import pytest

from toolq_console.cli import main, session


@dataclass
class Ended:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    def is_one_sentence(self, code, *words):
        assert (self.code, self.out, self.err.count("\n")) == (code, "", 1), self
        assert all(word in self.err for word in words), self
        return True


@pytest.fixture
def command(capsys, monkeypatch):
    """Runs the command line in this process, whose signals, logging and import path it leaves alone."""
    monkeypatch.setattr(session, "interrupt_on_signals", lambda **_: None)
    monkeypatch.setattr("toolq.logs.configure", lambda *_, **__: None)
    monkeypatch.setattr(sys, "path", sys.path.copy())

    def command(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as exit:
            main(arguments)
        return Ended(exit.value.code, *capsys.readouterr())

    return command


@pytest.fixture
def cli(command, app, monkeypatch):
    """`cli("show", "r1")` is `toolq show mine:app r1`, for the test's app."""
    module = types.ModuleType("mine")
    module.app = app
    monkeypatch.setitem(sys.modules, "mine", module)
    return lambda name, *arguments: command(name, "mine:app", *arguments)
