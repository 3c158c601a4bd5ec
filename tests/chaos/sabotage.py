"""Takes fencing out of a copy of the Lua, to show that the checker notices."""

import os
import shutil
from pathlib import Path

from toolq.store import script

VARIABLE = "CHAOS_LUA"
EDITS = {
    # Any attempt may settle, and any message may claim.
    "return job.state == 'running' and job.token == token end": "return true end",
    "  if not Jobs.holds(job, token) then\n": "  if job.token ~= token then\n",
    "    if not job.list or job.token == token then return nil end\n": "",
}


def without_fencing(directory):
    """Returns the variables that make a process use the broken copy."""
    jobs = shutil.copytree(script._LUA, directory / "lua") / "lib" / "jobs.lua"
    source = jobs.read_text()
    for fenced, unfenced in EDITS.items():
        assert source.count(fenced) == 1, fenced
        source = source.replace(fenced, unfenced)
    jobs.write_text(source)
    return {VARIABLE: str(directory / "lua")}


def apply_if_asked():
    if VARIABLE in os.environ:
        script._LUA = Path(os.environ[VARIABLE])
