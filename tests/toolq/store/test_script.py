"""Lua finds a misspelt name only when it gets there, which for a rare path may be in production."""

import re

from toolq.store.script import script


def test_every_function_that_the_script_calls_on_a_module_is_defined():
    code = re.sub(r"--.*", "", script(when_full=True).source.decode())
    defined = set(re.findall(r"function ([A-Z]\w+\.\w+)\(", code))
    called = set(re.findall(r"(?<!function )\b([A-Z]\w+\.\w+)\(", code))

    assert called - defined == {"Buffer.send"}  # which is assigned
    assert defined - called == {
        f"{kind}.{event}" for kind in ("Calls", "Turns", "Hooks") for event in ("on_timer", "on_lost")
    }
