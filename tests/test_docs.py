"""The manual's examples run, its links resolve, and its references match the code."""

import ast
import json
import re
import shlex
import shutil
import tomllib
import typing
from inspect import Parameter, signature
from pathlib import Path

import pandas as pd
import pytest
from typer.main import get_command

from groundboard import Groundboard, screen
from groundboard.cli import app
from groundboard.labels.patterns import PatternRegistry
from groundboard.model.settings import Settings, load_settings
from groundboard.readers.assistant_sources import (
    list_variants_with_source,
    parse_assistant_source,
    read_variant_tables,
)
from groundboard.readers.suite import read_suite
from scripts import command_reference, quickstart_output
from tests.support.cli import run_cli

ROOT = Path(__file__).resolve().parents[1]
README, DOCS = ROOT / "README.md", ROOT / "docs"
PAGES = [README, *sorted(DOCS.glob("*.md"))]
PAGE_NAMES_IN_ORDER = ["quickstart", "judges", "results", "triage", "ci", "metrics", "store"]
SERVER_COMMANDS = ("demo", "serve")
GATE_COMMANDS = ("gate", "settle")
SNAPSHOT_DIRECTORY = ROOT / "tests" / "golden" / "expected"
PUBLIC_RESULT_TYPES = ("Job", "Progress", "Comparison", "Gate")
# JSON objects whose keys are data, such as the names of files, metrics or variants.
DATA_KEYED_OBJECTS = {
    *("answers", "columns", "destinations", "failed", "failed_earlier", "failed_permanently", "fields"),
    *("metrics", "metrics_scored", "patterns", "scores", "unscored_causes", "where"),
}


def read_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def format_anchor(heading):
    return re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")


def find_file_examples(name):
    """Return a pytest parameter for each TOML block whose first line is a comment with `name`."""
    page_blocks = [(page, block) for page in PAGES for block in read_code_blocks(page, "toml")]
    return [
        pytest.param(block, id=page.stem) for page, block in page_blocks if block.startswith(f"# {name}\n")
    ]


def read_commands(page):
    lines = (line for block in read_code_blocks(page, "sh") for line in block.splitlines())
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("groundboard ")]


def copy_suite(directory, stride):
    """Copy the suite `directory` to the working directory, keeping one case in every `stride`."""
    shutil.copytree(ROOT / directory, directory, ignore=shutil.ignore_patterns(".*", "__pycache__"))
    cases = Path(directory, "cases.jsonl").read_text(encoding="utf-8").splitlines()
    kept_ids = {json.loads(line)["id"] for line in cases[::stride]}
    for file in Path(directory).glob("*.jsonl"):
        lines = file.read_text(encoding="utf-8").splitlines(keepends=True)
        file.write_text(
            "".join(line for line in lines if json.loads(line)["id"] in kept_ids), encoding="utf-8"
        )


def label_first_row(csv_path):
    rows = pd.read_csv(csv_path, dtype=str)
    rows.loc[0, "pattern"] = "Gap filling"
    rows.to_csv(csv_path, index=False)


@pytest.mark.slow
def test_documented_commands_run_in_page_order(fake_judge, monkeypatch):
    copy_suite("data", stride=10)
    copy_suite("examples/support", stride=15)
    Path("groundboard.toml").write_text("[judge]\nreasoning = true\n")
    monkeypatch.setenv("OPENAI_BASE_URL", f"{fake_judge.url}/v1")
    for page in [README, *(DOCS / f"{name}.md" for name in PAGE_NAMES_IN_ORDER)]:
        for command, *arguments in read_commands(page):
            if command in SERVER_COMMANDS:
                continue
            if command == "settle":
                arguments += ["--max-samples", "2"]  # With ten cases, it would run every round.
            result = run_cli(command, *arguments)
            failure_message = f"{page.name}: {command} {shlex.join(arguments)}\n{result.output}"
            assert result.exit_code == 0 or (command in GATE_COMMANDS and "The gate " in result.stdout), (
                failure_message
            )
            if command == "triage":
                label_first_row("baseline_triage.csv")
    assert all(Path(name).exists() for name in ("report.html", "gate.md", "routed", "rows.parquet"))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_command_and_flag_exists(page):
    commands_by_name = dict(command_reference.iter_commands(get_command(app)))
    flags = {
        name: {flag for parameter in command.params for flag in (*parameter.opts, *parameter.secondary_opts)}
        for name, command in commands_by_name.items()
    }
    inline_commands = re.findall(r"`groundboard ([^`]+)`", page.read_text(encoding="utf-8"))
    for arguments in [*read_commands(page), *map(shlex.split, inline_commands)]:
        name = arguments[0] if arguments[0] in commands_by_name else " ".join(arguments[:2])
        assert {argument for argument in arguments if argument.startswith("--")} <= flags[name], arguments


@pytest.mark.slow
def test_the_api_example_runs(capsys):
    shutil.copytree(ROOT / "data", "data")
    (example,) = read_code_blocks(DOCS / "api.md", "python")
    exec(example, {})
    assert re.search(r"cite-sources .* fix", capsys.readouterr().out)
    assert Groundboard("evals.duckdb", suite="notebook").rows("echo")["bucket"].tolist() == ["grounded"] * 2


def test_example_check_produces_scores():
    copy_suite("data", stride=50)
    Path("checks.py").write_text(*read_code_blocks(DOCS / "metrics.md", "python"))
    Path("groundboard.toml").write_text(read_code_blocks(DOCS / "metrics.md", "toml")[-1])
    project = Groundboard()
    project.score("data", ["baseline"], judge="offline", metrics=["groundedness", "brief"])
    assert project.rows("baseline")["brief_reason"].str.fullmatch(r"\d+ words").all()


def test_every_toml_block_parses_and_names_its_file():
    for block in (block for page in PAGES for block in read_code_blocks(page, "toml")):
        assert tomllib.loads(block)
        assert re.match(r"# (groundboard|variants|\.streamlit/secrets)\.toml\n", block), block


@pytest.mark.parametrize("block", find_file_examples("groundboard.toml"))
def test_settings_examples_load(block):
    Path("groundboard.toml").write_text(block, encoding="utf-8")
    assert list(PatternRegistry(load_settings()))


def test_documented_defaults_match_settings():
    Path("groundboard.toml").write_text(*read_code_blocks(DOCS / "settings.md", "toml"))
    assert load_settings().model_dump(exclude={"judge"}) == Settings().model_dump(exclude={"judge"})


@pytest.mark.parametrize("block", find_file_examples("variants.toml"))
def test_variants_examples_load(block, monkeypatch):
    for name in re.findall(r"\$\{(\w+)\}", block):
        monkeypatch.setenv(name, "a value")
    directory = Path("suite")
    directory.mkdir()
    (directory / "variants.toml").write_text(block, encoding="utf-8")
    (directory / "cases.jsonl").write_text('{"id": 1, "query": "When?", "context": "Today."}')
    tables = read_variant_tables(directory)
    assert list_variants_with_source(directory) == list(tables)
    for name, table in tables.items():
        parse_assistant_source(directory, name, table)
        (directory / f"{name}_responses.jsonl").write_text('{"id": 1, "response": "Today."}')
    for variant in read_suite(directory):
        assert not variant.aims_at or PatternRegistry(Settings()).find_pattern(variant.aims_at)


def test_the_command_reference_is_current():
    assert command_reference.PAGE.read_text(encoding="utf-8") == command_reference.render_page(), (
        "Run: make docs"
    )


@pytest.mark.parametrize(
    "page",
    [*PAGES, ROOT / "data" / "README.md", ROOT / "examples" / "README.md"],
    ids=lambda page: page.relative_to(ROOT).as_posix(),
)
def test_relative_links_and_anchors_resolve(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        file = page.parent / target if target else page
        assert file.exists(), target
        if anchor:
            prose = re.sub(r"```.*?```", "", file.read_text(encoding="utf-8"), flags=re.DOTALL)
            headings = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
            assert anchor in map(format_anchor, headings)


def test_the_readme_lists_every_page():
    readme = README.read_text(encoding="utf-8")
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in readme] == []


@pytest.mark.slow
def test_quickstart_output_is_current():
    page = quickstart_output.PAGE.read_text(encoding="utf-8")
    assert page == quickstart_output.render_page(), "Run: make docs"


def format_type(annotation):
    """Format `annotation` as api.md does: aliases are expanded, and a private class is its public base."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if isinstance(annotation, typing.TypeAliasType):
        return format_type(annotation.__value__)
    if isinstance(annotation, list):  # The parameters of a Callable.
        return f"[{', '.join(map(format_type, annotation))}]"
    if origin is typing.Annotated:
        return format_type(arguments[0])
    if origin is typing.Union:
        return " | ".join(map(format_type, arguments))
    if origin is typing.Literal:
        return f"Literal{list(arguments)}"
    if origin:
        return origin.__name__ + format_type(list(arguments))
    if annotation is Ellipsis:
        return "..."
    if annotation in (None, type(None)):
        return "None"
    if annotation.__module__.startswith("groundboard."):
        base_names = (base.__name__ for base in annotation.__mro__)
        return next((name for name in base_names if name in PUBLIC_RESULT_TYPES), "object")
    return annotation.__name__


def describe_actual_signature(function):
    """Return the parameters as (name, kind, type, default), the `**` keywords' types, and the return type."""
    # The constructor imports TokenCredential only for type checking.
    hints = typing.get_type_hints(function, localns={"TokenCredential": type("TokenCredential", (), {})})
    parameters, keywords = [], {}
    for name, parameter in signature(function).parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD:
            keyword_hints = typing.get_type_hints(*typing.get_args(hints[name]))
            keywords = {keyword: format_type(hint) for keyword, hint in keyword_hints.items()}
        elif name != "self":
            parameters.append((name, parameter.kind, format_type(hints[name]), parameter.default))
    return parameters, keywords, format_type(hints["return"])


def read_keyword_group(group_name):
    """Return the type of each keyword in the block of api.md that starts with `# **GROUP_NAME`."""
    (block,) = (
        block for block in read_code_blocks(DOCS / "api.md", "pyi") if block.startswith(f"# **{group_name}")
    )
    base_group = re.search(r"all of \*\*(\w+)", block)
    keywords = {node.target.id: ast.unparse(node.annotation) for node in ast.parse(block).body}
    return keywords | (read_keyword_group(base_group[1]) if base_group else {})


def describe_documented_signature(definition):
    """Return the same structure as `describe_actual_signature`, for an `ast.FunctionDef`."""
    arguments = definition.args
    nodes_and_kinds = [
        *((node, Parameter.POSITIONAL_ONLY) for node in arguments.posonlyargs),
        *((node, Parameter.POSITIONAL_OR_KEYWORD) for node in arguments.args),
        *((node, Parameter.KEYWORD_ONLY) for node in arguments.kwonlyargs),
    ]
    defaults = [*arguments.defaults, *arguments.kw_defaults]
    defaults = [None] * (len(nodes_and_kinds) - len(defaults)) + defaults
    parameters = [
        (
            node.arg,
            kind,
            ast.unparse(node.annotation),
            ast.literal_eval(default) if default else Parameter.empty,
        )
        for (node, kind), default in zip(nodes_and_kinds, defaults, strict=True)
    ]
    keywords = read_keyword_group(arguments.kwarg.arg) if arguments.kwarg else {}
    return parameters, keywords, ast.unparse(definition.returns)


def read_documented_functions():
    """Return the definitions in api.md by name. An overloaded method has several."""
    definitions = {}
    for node in ast.parse("".join(read_code_blocks(DOCS / "api.md", "pyi"))).body:
        if isinstance(node, ast.FunctionDef):
            definitions.setdefault(node.name, []).append(node)
    return definitions


@pytest.mark.parametrize("name", read_documented_functions())
def test_documented_signature_matches_code(name):
    function = getattr(screen if name in screen.__all__ else Groundboard, name)
    expected = list(map(describe_actual_signature, typing.get_overloads(function) or [function]))
    assert list(map(describe_documented_signature, read_documented_functions()[name])) == expected


def test_every_released_function_has_a_documented_signature():
    snapshot = json.loads((SNAPSHOT_DIRECTORY / "python_api.json").read_text(encoding="utf-8"))
    assert {*snapshot["methods"], *snapshot["groundboard.screen"]} <= read_documented_functions().keys()


def read_documented_json_keys(command):
    """Return the code spans in json.md's introduction, the section on `command` and its linked sections."""
    introduction, *sections = re.split(
        r"^##+ ", (DOCS / "json.md").read_text(encoding="utf-8"), flags=re.MULTILINE
    )
    bodies = dict(section.split("\n", 1) for section in sections)
    headings_by_anchor = {format_anchor(heading): heading for heading in bodies}
    headings = [heading for heading in bodies if f"`{command}`" in heading]
    assert headings, f"docs/json.md has no section for {command}"
    for heading in headings:  # The list grows, so links are followed transitively.
        linked_headings = {
            headings_by_anchor[anchor] for anchor in re.findall(r"\]\(#(.*?)\)", bodies[heading])
        }
        headings.extend(linked_headings.difference(headings))
    return set(re.findall(r"`(\w+)`", introduction + "".join(bodies[heading] for heading in headings)))


def extract_schema_keys(paths):
    """Return the last key of each path in a snapshot, except for keys that are data."""
    keys = set()
    for path in paths:
        # A key that is data may contain a dot, so the parent is the longest path that is a prefix.
        parent = max((other for other in paths if path.startswith(f"{other}.")), key=len, default="")
        is_data = parent.rpartition(".")[2] in DATA_KEYED_OBJECTS or "columns" in parent.split(".")
        if not is_data:
            keys.add(path.removeprefix(f"{parent}.").removesuffix("[]"))
    # `language` is a field of the fixture's cases, which each moved row repeats.
    return keys - {"(exit code)", "language"}


def load_json_key_snapshots():
    """Return the key paths of each step in the snapshots. Most steps are named by their command line."""
    demo, scenario, store = (
        json.loads((SNAPSHOT_DIRECTORY / f"{name}_json_keys.json").read_text(encoding="utf-8"))
        for name in ("demo", "scenario", "store")
    )
    return [("demo", demo), *scenario.items(), *store.items()]


def test_every_json_key_is_documented():
    commands = dict(command_reference.iter_commands(get_command(app)))
    undocumented_keys = {}
    for step, paths in load_json_key_snapshots():
        # The steps with another name, such as "offline judge", run `score`.
        command = next((name for name in commands if f"{step} ".startswith(f"{name} ")), "score")
        if keys := extract_schema_keys(paths) - read_documented_json_keys(command):
            undocumented_keys[step] = keys
    assert undocumented_keys == {}


def test_the_layout_table_matches_the_import_contract():
    contracts = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]["contracts"]
    table = (
        (DOCS / "development.md").read_text(encoding="utf-8").partition("## Layout")[2].partition("###")[0]
    )
    rows = [re.findall(r"`(\w+)`", cell) for cell in re.findall(r"^\| (`[^|]+)\|", table, re.MULTILINE)]
    assert [" | ".join(packages) for packages in rows] == contracts[0]["layers"]
    assert not any("ignored_imports" in contract for contract in contracts)


def test_the_development_guide_names_existing_files_and_definitions():
    guide, package = (DOCS / "development.md").read_text(encoding="utf-8"), ROOT / "core" / "groundboard"
    for path in re.findall(r"`([\w/]+/\w+\.py)`", guide):
        assert (package / path).exists() or (ROOT / path).exists(), path
    definitions = re.findall(r"\| `(\w+)` \| `([\w/]+\.py)` \|", guide)
    assert definitions
    for name, path in definitions:
        assert re.search(rf"(def|class|type) {name}\b|^{name} =", (package / path).read_text(), re.M), name
