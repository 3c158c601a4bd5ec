"""A fleet whose processes are forked from one that has only done the imports.

A long run starts hundreds, and importing would take a third of its CPU. Each still loads the app itself.
"""

import contextlib
import multiprocessing
import os
import signal
import subprocess
import sys

from tests.support.fleet import Fleet, Member

FORKS = multiprocessing.get_context("forkserver")
_IMPORTS = """
    toolq_console.cli.serving toolq_console.cli.session toolq_console.cli.local toolq.runtime.main
    toolq_worker.worker toolq_orchestrator.orchestrator toolq.store.archive.archiver
    tests.chaos.evidence tests.chaos.model tests.chaos.office mcp
    celery.app.amqp celery.app.control celery.backends.base celery.events celery.worker.components
    cronsim genai_prices genai_prices.data httpcore httpx psycopg sqlalchemy.dialects.postgresql.psycopg
"""


def _be_toolq(arguments, log_path):
    from toolq_console.cli import main

    os.setsid()
    with open(log_path, "a") as log:
        for stream in (1, 2):
            os.dup2(log.fileno(), stream)
    sys.argv = ["toolq", *arguments]
    main()


class _Fork:
    """As much of a Popen as a Member uses."""

    def __init__(self, *arguments):
        self._process, self.returncode = FORKS.Process(target=_be_toolq, args=arguments), None
        self._process.start()
        self.pid = self._process.pid

    def poll(self):
        if self.returncode is None and self._process.exitcode is not None:
            self.returncode = self._process.exitcode
            self._process.close()
        return self.returncode

    def wait(self):
        if self.poll() is None:
            self._process.join()
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)


class _ForkedMember(Member):
    def __init__(self, arguments, log_path):
        log_path.write_text("")
        self.log_path, self.process = log_path, _Fork(arguments, log_path)
        self.pid = self.process.pid

    def kill(self):
        self.signal(signal.SIGKILL)  # it may have no process group yet; its children die with it
        self.process.wait()


class ForkedFleet(Fleet):
    """Its processes have the environment that this one had when the first began."""

    def __init__(self, target, environ, directory):
        # A worker starts new interpreters for the calls that have lost two workers. They too must be cheap.
        os.environ["PYTHONPYCACHEPREFIX"] = str(directory / "bytecode")
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        modules = [*_IMPORTS.split(), target.partition(":")[0]]
        subprocess.run([sys.executable, "-c", f"import {', '.join(modules)}"], check=True)
        FORKS.set_forkserver_preload(_IMPORTS.split())
        super().__init__(target, environ, directory)

    def launch(self, command):
        log_path = self.directory / f"{command}-{len(self.members)}.log"
        self.members.append(_ForkedMember([command, self.target], log_path))
        return self.members[-1]
