"""The size and naming limits in docs/architecture.md. import-linter checks the layers."""

import ast
import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
SOURCE_FILES = sorted((ROOT / "src").rglob("*.py"))


def is_method(node):
    """Return whether `node` defines a function that is not a property."""
    is_function = isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
    return is_function and not any("property" in ast.unparse(decorator) for decorator in node.decorator_list)


def iter_nodes(node_type):
    for file in SOURCE_FILES:
        yield from (node for node in ast.walk(ast.parse(file.read_text("utf-8"))) if isinstance(node, node_type))


def test_no_file_exceeds_300_lines():
    patterns = "src/**/*.py", "src/**/*.js", "tests/**/*.py", "benchmarks/**/*.py"
    files = [file for pattern in patterns for file in ROOT.glob(pattern)]
    assert len(files) > len(SOURCE_FILES) > 100
    assert [file.name for file in files if len(file.read_text("utf-8").splitlines()) > 300] == []


def test_no_class_exceeds_15_public_methods_unless_documented():
    documented = set(re.findall(r"\w+", (ROOT / "docs/api.md").read_text("utf-8")))
    for node in iter_nodes(ast.ClassDef):
        methods = {child.name for child in node.body if is_method(child) and not child.name.startswith("_")}
        assert len(methods) <= 15 or methods <= documented, node.name


def test_under_15_percent_of_function_names_are_one_word():
    names = [
        node.name.strip("_")
        for node in iter_nodes((ast.FunctionDef, ast.AsyncFunctionDef))
        if is_method(node) and not node.name.startswith("__")
    ]
    assert sum("_" not in name for name in names) < 0.15 * len(names)


def test_library_code_does_not_print():
    printing_files = {file.name for file in SOURCE_FILES if re.search(r"(?<![\w.])print\(", file.read_text("utf-8"))}
    assert printing_files == {"demo.py", "progress.py"}
