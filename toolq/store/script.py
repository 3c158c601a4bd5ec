"""Joins lua/ into the script that runs a batch of transitions."""

import functools
import hashlib
import re
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from toolq.core.states import WaitReason

_LUA = Path(__file__).parent / "lua"
_FILE_MARK = "-- file: "

# Redis runs a script from its top on every call, and defining all our functions would cost more than most
# batches do. So a file runs only when a batch first needs it. A Lua function can close over only 60 names,
# which is why each loader unpacks the modules for itself.
_LOADERS = """
local function new_runner(settings_json)
local ops, unloaded = {{}}, {{}}
local {modules} = {empty_modules}
local modules = {{{modules}}}
local NEEDS_A_PERSON = {{{needs_a_person}}}
{context}
local function is_loaded(module) return getmetatable(module) == nil end
function unloaded.__index(module, name)
  local {modules} = unpack(modules)
  setmetatable(module, nil)
  if {module_branches} end
  return module[name]
end
local function load_operation(name)
  local {modules} = unpack(modules)
  if ops[name] then return ops[name] elseif {operation_branches} end
  return ops[name]
end
{dispatch}end
"""
_RUN_ONCE = b"return new_runner(ARGV[1])(ARGV)"


class Library(NamedTuple):
    name: str
    function: str
    source: bytes


@dataclass(frozen=True)
class Script:
    source: bytes

    @functools.cached_property
    def sha(self) -> str:
        return _digest(self.source)

    @functools.cached_property
    def library(self) -> Library:
        """The joined script as functions, with each line in its place. Each version has its own name."""
        flags, body = self.source.removesuffix(_RUN_ONCE).split(b"\n", 1)
        ending = _read(_LUA / "library.lua").encode()
        name = f"toolq_{_digest(body + ending)[:16]}"
        source = b"#!lua name=%s\n%s%s" % (name.encode(), body, ending.replace(b"LIBRARY", b"%r" % name))
        return Library(name, f"{name}_when_full" if b"allow-oom" in flags else name, source)


def _digest(source: bytes) -> str:
    return hashlib.sha1(source, usedforsecurity=False).hexdigest()


def _read(path: Path) -> str:
    return f"{_FILE_MARK}{path.relative_to(_LUA)}\n{path.read_text()}"


def _branches(conditions: dict[str, Path]) -> str:
    return "elseif ".join(f"{condition} then\n{_read(path)}" for condition, path in conditions.items())


def _names_an_operation_in(path: Path) -> str:
    return " or ".join(f"name == '{name}'" for name in re.findall(r"function ops\.(\w+)", path.read_text()))


@functools.cache
def script(*, when_full: bool) -> Script:
    """`when_full` lets it run on a server at `maxmemory`, so that work already accepted can finish."""
    modules = {path.stem.capitalize(): path for path in sorted((_LUA / "lib").glob("*.lua"))}
    body = _LOADERS.format(
        modules=", ".join(modules),
        empty_modules=", ".join(["setmetatable({}, unloaded)"] * len(modules)),
        needs_a_person=", ".join(f"{reason} = true" for reason in WaitReason if reason.needs_person),
        context=_read(_LUA / "context.lua"),
        module_branches=_branches({f"module == {name}": path for name, path in modules.items()}),
        operation_branches=_branches(
            {_names_an_operation_in(p): p for p in sorted((_LUA / "ops").glob("*.lua"))}
        ),
        dispatch=_read(_LUA / "dispatch.lua"),
    )
    return Script(f"#!lua{' flags=allow-oom' if when_full else ''}{body}".encode() + _RUN_ONCE)


def with_file_names(error: str) -> str:
    """Puts the file and its line in place of each line number of the joined script."""
    lines = script(when_full=True).library.source.decode().splitlines()

    def place(found: re.Match[str]) -> str:
        for distance, line in enumerate(reversed(lines[: int(found[1])])):
            if line.startswith(_FILE_MARK):
                return f"{line.removeprefix(_FILE_MARK)}:{distance}"
        return found[0]

    return re.sub(r"@?user_(?:script|function):(\d+)", place, error)
