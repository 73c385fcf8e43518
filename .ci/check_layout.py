"""Fails if files or folders in src/ import each other in a circle, or if the pure modules name I/O or a clock."""

import graphlib
import re
import sys
from collections.abc import Iterator
from pathlib import Path

Module = tuple[str, ...]

PURE = {"operation", "pipeline", "resolve", "host"}
IMPURE = re.compile(r"std::(\{[^;]*)?\b(fs|io|net|thread|process)\b|crossbeam|::now\(|\.elapsed\(|e?print(ln)?!")
USE = re.compile(r"^(pub )?use ([^;]+);", re.MULTILINE)

files = {
    tuple(part for part in path.with_suffix("").parts[1:] if part not in ("mod", "lib")): path
    for path in Path("src").rglob("*.rs")
}
sources = {module: re.sub(r"//.*", "", path.read_text()) for module, path in files.items()}


def imports(module: Module, exported: bool) -> Iterator[Module]:
    """The full path of each of the crate's own names that the module imports, or exports again."""
    for public, text in USE.findall(sources[module]):
        prefix, _, names = "".join(text.split()).rstrip("}").partition("{")
        for name in filter(None, names.split(",")) if names else [""]:
            root, *rest = (prefix + name).removesuffix("::self").split("::")
            base = {"crate": (), "self": module, "super": module[:-1]}.get(root)
            if base is not None and bool(public) == exported:
                yield (*base, *rest)


def home(path: Module) -> Module:
    """The module that defines what the path names."""
    if path in files:
        return path
    if path[:-1] not in files:
        return home(path[:-1])
    return next((home(export) for export in imports(path[:-1], True) if export[-1] == path[-1]), path[:-1])


def needs(module: Module) -> set[Module]:
    paths = list(imports(module, False))
    modules = [path for path in paths if path in files] + [child for child in files if child and child[:-1] == module]
    qualified = [
        (*outer, name) for outer in modules for name in re.findall(rf"(?<!::)\b{outer[-1]}::(\w+)", sources[module])
    ]
    return {home(path) for path in [*paths, *qualified] if path not in files} - {module}


def circle(graph: dict[Module, set[Module]]) -> list[Module]:
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        return list(error.args[1])
    return []


def folder_needs() -> dict[Module, set[Module]]:
    """What each folder or file at the top of src/ names of the others. Tests may name any."""
    graph: dict[Module, set[Module]] = {}
    for module, source in sources.items():
        if module and "tests" not in module:
            named = {
                (name,) for name in re.findall(r"\bcrate::(\w+)", source.partition("#[cfg(test)]\nmod tests {")[0])
            }
            graph.setdefault(module[:1], set()).update(named - {module[:1]})
    return graph


def problems() -> Iterator[str]:
    if found := circle({module: needs(module) for module in files}):
        yield "a circle of imports: " + " <- ".join(str(files[module]) for module in found)
    if found := circle(folder_needs()):
        yield "a circle of folders: " + " <- ".join(folder[0] for folder in found)
    for module, source in sources.items():
        if PURE & set(module[:1]) and "tests" not in module and (impure := IMPURE.search(source)):
            yield f"{files[module]} must do no I/O and read no clock, but has `{impure[0]}`"


sys.exit("\n".join(problems()) or None)
