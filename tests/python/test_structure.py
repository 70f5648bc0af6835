"""The shape of the Rust code, as docs/internals/architecture.md gives it."""

import graphlib
import json
import re
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
MAX_CORE_LINES = 8000
ITEM = r"\b(?:const|static|fn|struct|enum|trait|type|mod) (\w+)"
# What each crate may depend on, of ours.
LAYERS = {
    "wire": set(),
    "shipped": set(),
    "math": {"wire"},
    "adaptation": {"wire", "math"},
    "core": {"wire", "math", "adaptation"},
    "engine": {"wire", "core"},
    "hil": {"wire", "core"},
    "runtime": {"wire", "core", "engine", "shipped"},
    "board": {"wire", "core", "engine", "runtime"},
    "analysis": {"wire", "core", "engine", "runtime", "hil"},
    "python": {"core", "runtime", "analysis", "shipped"},
}


def cargo(*words):
    return subprocess.check_output(["cargo", *words, "--locked"], cwd=ROOT, text=True, timeout=600)


PACKAGES = json.loads(cargo("metadata", "--no-deps", "--format-version=1"))["packages"]
CRATE_ROOTS = [
    Path(target["src_path"])
    for package in PACKAGES
    for target in package["targets"]
    if target["kind"] in (["lib"], ["cdylib"], ["bin"])
] + [ROOT / "hil/wire/c/src/lib.rs"]


def without_tests(file):
    if "tests" in (file.stem, file.parent.name):
        return ""
    return re.split(r"^#\[cfg\(test\)\]\nmod \w+ \{", file.read_text(encoding="utf-8"), flags=re.M)[0]


def first_names(path):
    """Gives the names that the branches of `a::b` or `{a::b, c}` start with."""
    if not path.startswith("{"):
        return re.findall(r"^\w+", path)
    names, depth = [], 0
    for mark, name in re.findall(r"([{},])\s*([\w*]*)", path):
        depth += {"{": 1, "}": -1, ",": 0}[mark]
        if depth == 0:
            break
        names += [name] * (depth == 1 and name != "")
    return names


def module_graph(root):
    """Maps each top-level module to those that it uses, by `crate::` or by enough `super::`."""
    top = re.sub(r"//.*", "", without_tests(root))
    modules = re.findall(r"^(?:pub\S* )?mod (\w+);", top, flags=re.M)
    # The root's own items belong to no module, and it may give another name to what a module holds.
    homes = dict.fromkeys(re.findall(ITEM, top) + re.findall(r"^pub use sbfm_\w+ as (\w+);", top, flags=re.M))
    homes |= {module: module for module in modules}
    for imported in re.findall(r"^(?:pub\S* )?use (?:self::|crate::)?([^;]*);", top, flags=re.M):
        names = re.findall(r"\w+", imported)
        for place, name in enumerate(names):
            if names[0] in modules:
                homes[name] = next(home for home in names[place::-1] if home in modules)
    graph = {module: set() for module in modules}
    for module in modules:
        for file in [*root.parent.glob(f"{module}.rs"), *(root.parent / module).rglob("*.rs")]:
            depth = len(file.relative_to(root.parent).parts) - (file.stem == "mod")
            code = re.sub(r"//.*", "", without_tests(file))
            for start in re.finditer(rf"(?<![\w:])(crate::|(super::){{{depth}}})", code):
                names = set(first_names(code[start.end() :]))
                # In a module within the file, `super` is the file itself.
                is_known = names and names <= {*homes, *re.findall(ITEM, code)}
                assert is_known, f"{file} uses {names}, of no known module"
                graph[module] |= {homes.get(name) for name in names}
    return {module: used - {module, None} for module, used in graph.items()}


@pytest.mark.parametrize("root", CRATE_ROOTS, ids=lambda root: str(root.relative_to(ROOT)))
def test_no_import_circle_joins_a_crates_top_level_modules(root):
    graphlib.TopologicalSorter(module_graph(root)).prepare()


@pytest.mark.parametrize(
    "back",
    ["use crate::{b::{X, c}, a::Y};", "fn f() { crate::a::g() }", "use super::super::a;"]
    + [f"use crate::{name};" for name in "VWY"],
)
def test_a_circle_is_found_however_it_is_written(tmp_path, back):
    files = {
        "lib.rs": "pub(crate) mod a;\nmod b;\nmod c;\npub use self::{a::Y, c::Z};\npub use a::V;\nuse a::W;",
        "a.rs": "use super::b;",
        "b/mod.rs": "// crate::a\n#[cfg(test)]\nmod tests {\n use crate::a;\n}",
        "b/inner.rs": back,
        "c.rs": "",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    assert module_graph(tmp_path / "lib.rs") == {"a": {"b"}, "b": {"a"}, "c": set()}
    for hidden in ["use crate::*;", "use crate::Unknown;"]:
        (tmp_path / "b/inner.rs").write_text(hidden)
        with pytest.raises(AssertionError, match="of no known module"):
            module_graph(tmp_path / "lib.rs")
    (tmp_path / "b/inner.rs").unlink()
    assert module_graph(tmp_path / "lib.rs")["b"] == set()


def test_the_crates_depend_on_each_other_one_way():
    for package in (package for package in PACKAGES if package["name"] != "sbfm"):
        ours = {
            it["name"].removeprefix("sbfm-")
            for it in package["dependencies"]
            if it.get("path") and not it["kind"]
        }
        assert ours <= LAYERS[package["name"].removeprefix("sbfm-")], package["name"]


def built_with(package, edges):
    lines = cargo("tree", f"--package={package}", f"--edges={edges}", "--prefix=none").splitlines()
    return {line.split()[0] for line in lines if line}


def test_the_core_is_small_and_needs_neither_an_engine_nor_the_system():
    sources = [without_tests(file) for file in (ROOT / "runtime/core/src").rglob("*.rs")]
    assert 0 < sum(source.count("\n") for source in sources) < MAX_CORE_LINES
    below = [
        file for name in ("math", "adaptation") for file in (ROOT / "runtime" / name / "src").rglob("*.rs")
    ]
    code = re.sub(r"//.*", "", "".join([*sources, *map(without_tests, below)]))
    assert code.count("#![forbid(unsafe_code)]") == 3
    assert not re.findall(r"\b(?:thread|fs|process|env)::|\b(?:Instant|SystemTime|UdpSocket|File)\b", code)
    needed = built_with("sbfm-core", "normal,dev")
    assert "sbfm-wire" in needed and not needed & {"tract-core", "ort", "mcap", "serialport"}


def test_the_library_builds_in_no_model_unless_it_is_asked_to():
    needed = built_with("sbfm-runtime", "normal")
    assert "sbfm-engine" in needed and "sbfm-shipped" not in needed
