import importlib

from helpers import seeds
from hypothesis import given


def test_property_examples_do_not_depend_on_imported_modules(tmp_path_factory, monkeypatch):
    examples = []

    @given(seeds, seeds, seeds, seeds, seeds)
    def record_example(a, b, c, d, e):
        examples.append((a, b, c, d, e))

    record_example()
    expected = examples.copy()
    examples.clear()
    directory = tmp_path_factory.mktemp("modules")
    (directory / "literals.py").write_text(f"VALUES = {list(range(1000, 1200))}")
    monkeypatch.syspath_prepend(directory)
    importlib.import_module("literals")
    record_example()
    assert examples == expected
