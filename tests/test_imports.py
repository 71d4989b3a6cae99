"""Imports run one way, in the order that docs/code.md lists. Lazy ones count too."""

import ast
import graphlib
import importlib.util
import re
from pathlib import Path

import sklearn_gd

PACKAGE_DIRECTORY = Path(sklearn_gd.__file__).parent
CODE_MAP = Path(__file__).parents[1] / "docs" / "code.md"


def build_import_graph():
    """Map each module's name to the names of the package's modules that it imports."""
    paths = {
        ".".join(path.relative_to(PACKAGE_DIRECTORY.parent).with_suffix("").parts): path
        for path in PACKAGE_DIRECTORY.rglob("*.py")
    }
    graph = {name: set() for name in paths}
    for name, path in paths.items():
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.level:
                relative = "." * node.level + (node.module or "")
                base = importlib.util.resolve_name(relative, name.rpartition(".")[0])
                for alias in node.names:
                    member = f"{base}.{alias.name}"
                    options = member, f"{member}.__init__", base, f"{base}.__init__"
                    graph[name].add(next(filter(paths.__contains__, options)))
    return graph


def read_layers():
    """Return the module prefixes in the first column of the code map's tables."""
    rows = re.findall(r"^\| (`.*?) \|", CODE_MAP.read_text(), re.MULTILINE)
    return [
        [f"sklearn_gd.{path.replace('/', '.')}" for path in re.findall(r"`(.*?)`", row)]
        for row in rows
    ]


def find_layer_index(module, layers):
    """A path that ends in a slash is a directory, and any other is one module."""
    indices = [
        index
        for index, prefixes in enumerate(layers)
        for prefix in prefixes
        if module == prefix or (prefix.endswith(".") and module.startswith(prefix))
    ]
    assert len(indices) == 1, f"docs/code.md lists {module} {len(indices)} times."
    return indices[0]


def test_imports_have_no_cycle():
    graph = build_import_graph()
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(graph)


def test_layers_import_only_from_below():
    layers = read_layers()
    upward_imports = [
        (module, imported)
        for module, imports in build_import_graph().items()
        for imported in imports
        if find_layer_index(module, layers) > find_layer_index(imported, layers)
    ]
    assert not upward_imports


def test_svms_and_linear_models_do_not_import_each_other():
    families = {"_svm", "_linear"}
    for module, imports in build_import_graph().items():
        for imported in imports:
            assert {module.split(".")[1], imported.split(".")[1]} != families
