"""The rules of the source's layout that the linters cannot express."""

import ast
import re
from collections import defaultdict
from contextlib import closing
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import grimp
import pytest

from homing_pigeon.store.database import Database

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "appliance" / "homing_pigeon"
OPINION = "homing_pigeon.oracle.opinion"
# These have databases of their own, whose tables may be named like the runner's.
OWN_DATABASES = (PACKAGE / "gateway", PACKAGE / "workspaces" / "changes")
TABLE_IN_SQL = re.compile(r"\b(?:FROM|INTO|UPDATE|JOIN)\s+(\w+)")


@pytest.fixture(scope="module")
def imports():
    """What each module imports, including inside functions and under TYPE_CHECKING."""
    graph = grimp.build_graph("homing_pigeon", "pigeon_deploy", cache_dir=None)
    return {module: graph.find_modules_directly_imported_by(module) - {module} for module in graph.modules}


@pytest.fixture(scope="module")
def nodes():
    """Every class and constant in the source, with its file."""
    paths = [path for folder in ("appliance", "provision") for path in (ROOT / folder).rglob("*.py")]
    every = ((path, node) for path in paths for node in ast.walk(ast.parse(path.read_bytes())))
    return [(path, node) for path, node in every if isinstance(node, ast.ClassDef | ast.Constant)]


def test_there_is_no_import_cycle(imports):
    try:
        TopologicalSorter(imports).prepare()
    except CycleError as error:
        pytest.fail(f"import cycle: {' <- '.join(error.args[1])}")


def test_the_opinion_is_used_only_through_its_package(imports):
    outside = {module: used for module, used in imports.items() if not f"{module}.".startswith(f"{OPINION}.")}
    assert any(OPINION in used for used in outside.values())
    assert [(module, name) for module, used in outside.items() for name in used if name.startswith(f"{OPINION}.")] == []


def test_no_two_classes_share_a_name(nodes):
    places = defaultdict(list)
    for path, node in nodes:
        if isinstance(node, ast.ClassDef):
            places[node.name].append(f"{path.relative_to(ROOT)}:{node.lineno}")
    assert "Database" in places
    assert {name: found for name, found in places.items() if len(found) > 1} == {}


def test_sql_on_a_shared_table_is_in_the_store(nodes, tmp_path):
    with closing(Database(tmp_path)) as db:
        tables = {row["name"] for row in db.rows("SELECT name FROM sqlite_schema WHERE type = 'table'")}
    users = defaultdict(set)
    for path, node in nodes:
        is_text = isinstance(node, ast.Constant) and isinstance(node.value, str)
        if is_text and path.is_relative_to(PACKAGE) and not any(map(path.is_relative_to, OWN_DATABASES)):
            for table in tables.intersection(TABLE_IN_SQL.findall(node.value)):
                users[table].add(path.relative_to(PACKAGE).parts[0])
    assert "store" in users["jobs"]
    assert {table: packages for table, packages in users.items() if len(packages) > 1} == {}
