"""Observe the command line's parameters, the settings and the documented Python API."""

import annotationlib
import ast
import inspect
import typing
from pathlib import Path

import pandas as pd
import typer

import groundboard
from groundboard import Groundboard, screen
from groundboard.cli import app
from tests.golden import inputs
from tests.golden.harness import enter_temporary_directory, run_fake_services, set_environment

ENVIRONMENT_VARIABLES = """
    GROUNDBOARD_DB GROUNDBOARD_CONFIG GROUNDBOARD_JUDGE GROUNDBOARD_USER GROUNDBOARD_SYNC
    GROUNDBOARD_PULL_REQUEST AZURE_OPENAI_ENDPOINT AZURE_OPENAI_DEPLOYMENT AZURE_OPENAI_BATCH_DEPLOYMENT
    AZURE_OPENAI_API_VERSION AZURE_OPENAI_API_KEY OPENAI_BASE_URL OPENAI_API_KEY OPENAI_ORG_ID
    OPENAI_PROJECT_ID AZURE_AI_PROJECT CONTENT_SAFETY_ENDPOINT CONTENT_SAFETY_KEY
    AZURE_STORAGE_CONNECTION_STRING AZURE_STORAGE_SAS_TOKEN AZURE_STORAGE_ACCOUNT_KEY
    AZURE_STORAGE_ACCOUNT_NAME SSL_CERT_FILE REQUESTS_CA_BUNDLE GITHUB_SHA GITHUB_HEAD_REF
    GITHUB_REF_NAME BUILD_SOURCEVERSION BUILD_SOURCEBRANCH SYSTEM_PULLREQUEST_SOURCEBRANCH
"""
DOCUMENTED_METHODS = """
    __init__ score rescore run ask plan plan_rescore plan_recheck plan_ask board warnings moved rows variants
    history compare gate settle triage audit settling recheck aim agreement import_labels import_results
    state_provenance explain compare_judges add_cases fix_cases update_cases export report backup merge sync
    set_baseline describe rename archive restore add_note add_decision go_back
"""
ERROR_CLASSES = ("GroundboardError", "InputError", "SettingsError", "StoreError", "JudgeUnavailableError")


def _describe_parameter(parameter):
    default = parameter.default
    annotation = parameter.type_descriptor.annotation
    is_literal = typing.get_origin(annotation) is typing.Literal
    choices = dict.fromkeys(typing.get_args(annotation), True) if is_literal else {}
    is_repeatable = parameter.multiple or parameter.nargs == -1
    kind = "flag" if getattr(parameter, "is_flag", False) else "repeatable" if is_repeatable else "value"
    description = {
        "kind": kind,
        "required": parameter.required,
        "default": str(default) if isinstance(default, Path) else default,
    }
    return description | ({"choices": choices} if choices else {})


def _describe_commands(command, name):
    arguments = [parameter for parameter in command.params if parameter.param_type_name == "argument"]
    options = [parameter for parameter in command.params if parameter.param_type_name == "option"]
    description = {
        f"argument {index}": {"name": (argument.metavar or argument.name).upper()}
        | _describe_parameter(argument)
        for index, argument in enumerate(arguments, 1)
    }
    for option in options:
        description |= dict.fromkeys([*option.opts, *option.secondary_opts], _describe_parameter(option))
    commands = {name: description}
    for subcommand_name, subcommand in getattr(command, "commands", {}).items():
        commands |= _describe_commands(subcommand, f"{name} {subcommand_name}")
    return commands


def observe_command_line():
    return _describe_commands(typer.main.get_command(app), "groundboard")


def _flatten_schema(schema, definitions, path=""):
    """Return the type, default and choices of each TOML key. `*` stands for a name that the user picks."""
    if "$ref" in schema:
        definition = definitions[schema["$ref"].rpartition("/")[2]]
        schema = definition | {key: value for key, value in schema.items() if key != "$ref"}
    if "anyOf" in schema:
        siblings = {key: value for key, value in schema.items() if key != "anyOf"}
        return _flatten_schema(schema["anyOf"][0] | siblings, definitions, path)
    children = schema.get("properties", {})
    if isinstance(schema.get("additionalProperties"), dict):
        children = {"*": schema["additionalProperties"]}
    if not children:
        leaf = {key: schema[key] for key in ("type", "default") if schema.get(key) is not None}
        return {path: leaf | ({"choices": dict.fromkeys(schema["enum"], True)} if "enum" in schema else {})}
    keys = {}
    for name, child in children.items():
        keys |= _flatten_schema(child, definitions, f"{path}.{name}".removeprefix("."))
    return keys


def _find_string_literals():
    """Return the string literals of the core package's modules that mention a listed variable."""
    names = ENVIRONMENT_VARIABLES.split()
    sources = (path.read_text(encoding="utf-8") for path in Path(groundboard.__file__).parent.rglob("*.py"))
    trees = (ast.parse(source) for source in sources if any(name in source for name in names))
    return {node.value for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Constant)}


def observe_settings():
    with enter_temporary_directory(), run_fake_services() as (_, foundry):
        inputs.write_text("other.toml", 'currency = "EUR"')
        with set_environment(GROUNDBOARD_CONFIG="other.toml"):
            settings = Groundboard().settings
        # An unknown key is an error. The scenario uses every key of variants.toml but `scope`.
        inputs.write_assistant_suite()
        inputs.write_text("assistants/variants.toml", inputs.SCOPED_ASSISTANT)
        job = Groundboard(credential=foundry.credential).plan_ask("assistants")
    schema = type(settings).model_json_schema()
    keys = _flatten_schema(schema, schema["$defs"])
    literals = _find_string_literals()
    return {
        # The loader sets these two fields, so they are not keys of the file.
        "groundboard.toml": {
            key: keys[key] for key in keys if key not in ("base_directory", "explicit_file")
        },
        "GROUNDBOARD_CONFIG is read": settings.currency == "EUR",
        "variants.toml accepts scope": job.plan.calls > 0,
        "environment variables in the source": {
            name: name in literals for name in ENVIRONMENT_VARIABLES.split()
        },
    }


def _get_unpacked_keywords(function, annotation):
    """Return the keys of the TypedDict in `**options: Unpack[...]`."""
    if isinstance(annotation, str):
        annotation = annotationlib.ForwardRef(annotation).evaluate(globals=function.__globals__)
    if typing.get_origin(annotation) is not typing.Unpack:
        return []
    (options,) = typing.get_args(annotation)
    return sorted(options.__required_keys__ | options.__optional_keys__)


def _describe_signature(function):
    """Return each parameter's position and default. A positional-only parameter's name is private."""
    parameters = {}
    signature = inspect.signature(function, annotation_format=annotationlib.Format.FORWARDREF)
    for index, parameter in enumerate(item for item in signature.parameters.values() if item.name != "self"):
        if parameter.kind is parameter.VAR_KEYWORD:
            parameters |= {name: {} for name in _get_unpacked_keywords(function, parameter.annotation)}
            continue
        description = {} if parameter.kind is parameter.KEYWORD_ONLY else {"position": index}
        if parameter.default is not parameter.empty:
            description["default"] = repr(parameter.default)
        name = f"(positional {index})" if parameter.kind is parameter.POSITIONAL_ONLY else parameter.name
        parameters[name] = description
    return parameters


def _describe_methods():
    methods = {}
    for name in DOCUMENTED_METHODS.split():
        if method := getattr(Groundboard, name, None):
            overloads = typing.get_overloads(method)
            methods[name] = list(map(_describe_signature, overloads)) or _describe_signature(method)
    return methods


def _check_attributes(value, names):
    return {name: hasattr(value, name) for name in names.split()}


def observe_python_api():
    with enter_temporary_directory(extract_archive=True), run_fake_services():
        project = Groundboard(suite="support")
        cases = pd.DataFrame({"query": ["When do you ship?"], "context": ["We ship on Mondays."]})
        frames = {
            "board": project.board(),
            "board(by=)": project.board(by="language"),
            "warnings": project.warnings(),
            "moved": project.moved("baseline", "cite"),
            "rows": project.rows("baseline"),
            "variants": project.variants(),
            "history": project.history(),
            "ask": project.ask(cases, lambda query, context: context, samples=2),
        }
        comparison, gate = project.compare("baseline", "cite"), project.gate("baseline", "cite")
        job = project.plan_rescore(["baseline"])
        attributes = {
            "Job.plan": _check_attributes(job.plan, "calls usage cost"),
            "Progress": _check_attributes(project.run(job), "calls saved usage cost complete"),
            "Comparison": _check_attributes(comparison, "warnings verdict"),
            "Comparison.verdict": _check_attributes(comparison.verdict, "kind summary advice criteria"),
            "Gate": _check_attributes(gate, "assert_passed"),
        }
    return {
        "methods": _describe_methods(),
        "DataFrame columns": {name: dict.fromkeys(frame.columns, True) for name, frame in frames.items()},
        "attributes": attributes,
        "values": {"verdict.kind": str(comparison.verdict.kind), "bool(gate)": bool(gate)},
        "errors": {
            name: issubclass(getattr(groundboard, name), groundboard.GroundboardError)
            for name in ERROR_CLASSES
        },
        "groundboard.screen": {
            name: _describe_signature(getattr(screen, name))
            for name in ("is_refusal", "unsupported_figures", "unsupported_spans")
        },
    }
