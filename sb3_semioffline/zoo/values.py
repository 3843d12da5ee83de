"""Settings as people type them, on the command line and in YAML. They are parsed, never evaluated."""

import ast
import re
from pathlib import Path
from typing import Any

import yaml

from sb3_semioffline.errors import UserError


class Loader(yaml.SafeLoader):
    """YAML in which ``3e-4`` is a number, while dates and tickers such as ``000001`` and ``ON`` stay text."""


Loader.yaml_implicit_resolvers = {}
for _tag, _pattern in {
    "null": r"~|null|None|",
    "bool": r"[Tt]rue|[Ff]alse",
    "int": r"[-+]?(0|[1-9][0-9_]*)",
    "float": r"[-+]?(\d+\.\d*|\.\d+|\d+(?=[eE]))([eE][-+]?\d+)?",
    "merge": r"<<",
}.items():
    Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(f"(?:{_pattern})$"), None)


def read_yaml(path: str | Path, loader: type[yaml.SafeLoader] = Loader) -> dict[str, Any]:
    try:
        content = yaml.load(Path(path).read_bytes(), loader)
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from error
    except yaml.YAMLError as error:
        raise UserError(f"{path} is not valid YAML: {error}") from error
    if not isinstance(content, dict):
        raise UserError(f"{path} must hold a mapping of names to values")
    return content


def parse_value(text: str) -> Any:
    """YAML, or rl-zoo's ``dict(a=1)``; anything else is text."""
    try:
        return literal(ast.parse(text, mode="eval").body) if text.startswith("dict(") else yaml.load(text, Loader)
    except (yaml.YAMLError, SyntaxError, ValueError):
        return text


def literal(node: ast.expr) -> Any:
    if isinstance(node, ast.Call) and ast.unparse(node.func) == "dict" and not node.args:
        return {keyword.arg: literal(keyword.value) for keyword in node.keywords}
    return ast.unparse(node) if isinstance(node, ast.Attribute) else ast.literal_eval(node)


def parse_pairs(pairs: list[str]) -> dict[str, Any]:
    """``name:value`` words as a mapping."""
    settings = {}
    for pair in pairs:
        name, colon, text = pair.partition(":")
        if not (name and colon and text):
            raise UserError(f"settings are written name:value, without spaces, not {pair!r}")
        settings[name] = text if name == "data" else parse_value(text)
    return settings


def merge(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """``base`` with ``changes`` laid over it. Mappings merge, and a name such as ``a.b`` reaches into one."""
    merged = dict(base)
    for name, value in changes.items():
        name, dot, rest = str(name).partition(".")
        if dot:
            value = {rest: value}
        elif isinstance(value, str) and value.startswith("dict("):
            value = parse_value(value)
        if isinstance(value, dict) and name in ("hyperparams", "env_kwargs", "policy_kwargs", "validation"):
            value = merge(merged.get(name) or {}, value)
        merged[name] = value
    return merged
