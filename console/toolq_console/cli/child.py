"""A toolq command as a child process, which does not hear Ctrl-C and never outlives its parent."""

import os
import signal
import subprocess
import sys
import threading
from typing import Any


class Child:
    """Further keywords go to `subprocess.Popen`."""

    def __init__(self, *arguments: str, **options: Any) -> None:
        theirs, self._lifeline = os.pipe()
        try:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(theirs), *arguments],
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs],
                start_new_session=True,
                **options,
            )
        finally:
            os.close(theirs)

    def stop(self, timeout: float | None = None) -> None:
        """Lets it drain, unless that is interrupted or takes longer than `timeout`."""
        self.process.terminate()
        try:
            self.process.wait(timeout)
        except subprocess.TimeoutExpired:
            pass
        finally:
            self.process.kill()
            self.process.wait()
            os.close(self._lifeline)


def _die_with_parent(lifeline: int) -> None:
    os.read(lifeline, 1)  # nothing is ever written: this returns when the parent's end closes
    os.kill(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    from toolq_console.cli import main

    threading.Thread(target=_die_with_parent, args=[int(sys.argv[1])], daemon=True).start()
    main(sys.argv[2:])
