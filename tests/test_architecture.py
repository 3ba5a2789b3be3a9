import ast
import graphlib
from pathlib import Path

import pytest

import dgtf

ORDER = (
    "registration errors text findings progress files records quiet keras_internals settings augment networks stepping"
)
ORDER += " methods migration recipe data runs destinations evaluation deploy"
ORDER += " training installation sites experiments commands cli __main__"


def import_graph(root):
    """What each module imports of the others, inside functions and for annotations too."""
    paths = {
        ".".join(path.relative_to(root.parent).with_suffix("").parts).removesuffix(".__init__"): path
        for path in root.rglob("*.py")
    }
    del paths[root.name]  # It loads the public names on use.
    graph = {name: set() for name in paths}
    for name, path in paths.items():
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import):
                graph[name].update(each.name for each in node.names)
            elif isinstance(node, ast.ImportFrom):
                assert not node.level, f"{path} has a relative import"
                inner = (f"{node.module}.{each.name}" for each in node.names)
                graph[name].update(each if each in paths else node.module for each in inner)
    return {name: imported & paths.keys() for name, imported in graph.items()}


def circle_in(graph):
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        return error.args[1]
    return []


@pytest.fixture(scope="module")
def graph():
    return import_graph(Path(dgtf.__file__).parent)


def test_a_package_imports_only_from_those_above_it(graph):
    rank = {name: place for place, name in enumerate(ORDER.split())}
    for name, imported in graph.items():
        for other in imported:
            assert rank[other.split(".")[1]] <= rank[name.split(".")[1]], f"{name} imports {other}"


def test_no_modules_import_each_other_in_a_circle(graph):
    assert circle_in(graph) == []


def test_a_circle_is_seen_even_through_a_late_import(tmp_path):
    (tmp_path / "top/inner").mkdir(parents=True)
    for name, text in {
        "__init__": "",
        "inner/a": "from top.inner import b",
        "inner/b": "def f(): import top.inner.a",
    }.items():
        (tmp_path / f"top/{name}.py").write_text(text)
    assert set(circle_in(import_graph(tmp_path / "top"))) == {"top.inner.a", "top.inner.b"}
