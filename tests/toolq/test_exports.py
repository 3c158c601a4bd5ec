import inspect

import toolq


def test_the_exported_names_are_exactly_those_in_all():
    public = {name for name, value in vars(toolq).items() if name[0] != "_" and not inspect.ismodule(value)}
    assert sorted(public) == toolq.__all__
