import ast
from pathlib import Path

import dgtf

ORDER = "errors text progress files quiet keras_internals settings augment networks stepping methods recipe data runs"
ORDER += " evaluation deploy training experiments cli __main__"


def test_a_package_imports_only_from_those_above_it():
    root, rank = Path(dgtf.__file__).parent, {name: place for place, name in enumerate(ORDER.split())}
    for path in set(root.rglob("*.py")) - {root / "__init__.py"}:
        own = path.relative_to(root).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("dgtf."):
                assert rank[node.module.split(".")[1]] <= rank[own], f"{path} imports {node.module}"
