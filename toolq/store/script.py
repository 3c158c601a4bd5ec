"""Joins lua/ into the script that runs a batch of transitions."""

import functools
import hashlib
from dataclasses import dataclass
from pathlib import Path

_LUA = Path(__file__).parent / "lua"
_DEFINE_SHARED_NAMES = ("context.lua", "wording.lua")


@dataclass(frozen=True)
class Script:
    source: bytes
    sha: str


@functools.cache
def script(*, when_full: bool) -> Script:
    """`when_full` lets it run on a server at `maxmemory`, so that work already accepted can finish."""
    shared = [_LUA / "lib" / name for name in _DEFINE_SHARED_NAMES]
    modules = [path for folder in ("lib", "ops") for path in sorted((_LUA / folder).glob("*.lua"))]
    source = b"\n".join(
        [
            b"#!lua flags=allow-oom" if when_full else b"#!lua",
            *(path.read_bytes() for path in shared),
            # A block each keeps a file's locals its own.
            *(b"do\n%s\nend" % path.read_bytes() for path in modules if path not in shared),
            (_LUA / "dispatch.lua").read_bytes(),
        ]
    )
    return Script(source, hashlib.sha1(source, usedforsecurity=False).hexdigest())
