"""What a fresh process has loaded, since `import backpass` itself loads almost nothing."""

import pkgutil
import subprocess
import sys

import backpass as bp
from backpass import graph


def modules_after(code):
    program = f"import sys; {code}; print(*sys.modules)"
    return set(subprocess.check_output([sys.executable, "-c", program], text=True).split())


def test_the_command_starts_without_the_heavy_libraries():
    assert not modules_after("import backpass.cli") & {"numpy", "llvmlite", "polars", "sklearn"}


def test_importing_the_layers_brings_all_that_training_needs_and_no_more():
    loaded = modules_after("from backpass import nn")
    assert {"llvmlite.binding", "backpass.train.trainer"} <= loaded
    assert not loaded & {"polars", "sklearn"}


def test_any_part_of_the_graph_package_registers_every_operation():
    parts = {x.name for x in pkgutil.iter_modules(graph.__path__, "backpass.graph.")}
    without_operations = {f"backpass.graph.{x}" for x in ("checking", "differentiate", "pairing")}
    assert parts - without_operations <= modules_after("import backpass.graph.tensor")


def test_completion_sees_every_name():
    assert set(bp.__all__) <= set(dir(bp))


def test_explain_needs_no_import_of_its_own():
    assert "backpass.explain" in modules_after("import backpass; backpass.explain.trace")
