import ast
from graphlib import TopologicalSorter
from pathlib import Path

import isopleth

PACKAGE = Path(isopleth.__file__).parent

# A folder imports from itself and from those after it. Single modules, such as `files`, come last.
LAYERS = [
    "cli",
    "workflow",
    "training",
    "assimilation",
    "downscaling",
    "forecasting",
    "model",
    "scoring",
    "report",
    "verify",
    "simulate",
    "ingest",
    "data",
    "config",
]


def module_name(path):
    return ".".join(path.relative_to(PACKAGE).with_suffix("").parts)


def imported_modules(path):
    """The package's modules that a file imports anywhere, inside functions too."""
    names = set()
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            names.update(alias.name for alias in node.names)
        if isinstance(node, ast.ImportFrom):
            names.add(node.module)
            names.update(f"{node.module}.{alias.name}" for alias in node.names)
    return {name.removeprefix("isopleth.") for name in names if name.startswith("isopleth.")} & MODULES.keys()


MODULES = {module_name(path): path for path in PACKAGE.rglob("*.py") if not path.name.startswith("__")}
IMPORTS = {name: imported_modules(path) for name, path in MODULES.items()}


def layer(module):
    folder = module.partition(".")[0]
    return LAYERS.index(folder) if folder in LAYERS else len(LAYERS)


def test_every_folder_has_its_place():
    assert {path.parent.name for path in PACKAGE.glob("*/__init__.py")} == set(LAYERS)


def test_imports_point_down():
    upward = [
        f"{module} imports {other}"
        for module, others in IMPORTS.items()
        for other in others
        if layer(other) < layer(module)
    ]
    assert not upward


def test_imports_make_no_circle():
    assert set(TopologicalSorter(IMPORTS).static_order()) == MODULES.keys()
