"""Settings as people type them, on the command line and in YAML. They are parsed, never evaluated."""

import ast
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

import yaml

from sb3_semioffline.errors import UserError

# What plain text is read as. All else stays text.
SCALARS = {
    "null": r"~|null|None|",
    "bool": r"[Tt]rue|[Ff]alse",
    "int": r"[-+]?(0|[1-9][0-9_]*)",
    "float": r"[-+]?(\d+\.\d*|\.\d+|\d+(?=[eE]))([eE][-+]?\d+)?",
    "merge": r"<<",
}


class TypedByHand(yaml.SafeLoader):
    """YAML in which ``3e-4`` is a number, while dates and tickers such as ``000001`` and ``ON`` stay text."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {  # type: ignore[misc]
        None: [(f"tag:yaml.org,2002:{tag}", re.compile(f"(?:{pattern})$")) for tag, pattern in SCALARS.items()]
    }


def read_yaml(path: str | Path, loader: type[yaml.SafeLoader] = TypedByHand) -> dict[str, Any]:
    """:param loader: ``yaml.SafeLoader`` for a file that PyYAML wrote"""
    try:
        content = yaml.load(Path(path).read_bytes(), loader)
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from error
    except yaml.YAMLError as error:
        raise UserError(f"{path} is not valid YAML: {error}") from error
    if not isinstance(content, dict):
        raise UserError(f"{path} must hold a mapping of names to values")
    return content


def parse_value(text: str) -> object:
    """YAML, or rl-zoo's ``dict(a=1)``; anything else is text."""
    try:
        if text.startswith("dict("):
            return _literal(ast.parse(text, mode="eval").body)
        if text.startswith("{") and ": " not in text:  # {SPY:0.6}, typed as name:value is, lacks YAML's space
            return yaml.load(re.sub(r":(?=[-.\d\[{])", ": ", text), TypedByHand)
        return yaml.load(text, TypedByHand)
    except (yaml.YAMLError, SyntaxError, ValueError):
        return text


def _literal(node: ast.expr) -> object:
    if isinstance(node, ast.Call) and ast.unparse(node.func) == "dict" and not node.args:
        return {keyword.arg: _literal(keyword.value) for keyword in node.keywords}
    if isinstance(node, ast.Attribute):  # a class such as nn.ReLU stays its name
        return ast.unparse(node)
    return ast.literal_eval(node)


def parse_pairs(pairs: list[str]) -> dict[str, Any]:
    """``name:value`` words as a mapping."""
    settings = {}
    for pair in pairs:
        name, colon, text = pair.partition(":")
        if not (name and colon and text):
            raise UserError(f"settings are written name:value, without spaces, not {pair!r}")
        settings[name] = text if name == "data" else parse_value(text)  # a file can be named 2024
    return settings


def _is_group(name: str) -> bool:
    """Whether a mapping holds settings. Others hold the user's own names, such as tickers, which can have dots."""
    return name in ("hyperparams", "validation") or name.endswith("_kwargs")


def merge_all(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Each layer laid over those before it, with its dotted names spelt out as mappings."""
    merged: dict[str, Any] = {}
    for layer in layers:
        merged = merge(merged, layer)
    return merged


def merge(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """``base`` with ``changes`` laid over it. Groups of settings merge, and a name such as ``a.b`` reaches into one."""
    merged = dict(base)
    for dotted_name, value in changes.items():
        name, dot, inner_name = str(dotted_name).partition(".")
        if isinstance(value, str) and value.startswith("dict("):
            value = parse_value(value)
        if dot:
            value = {inner_name: value}
        earlier = merged.get(name)
        earlier = earlier if isinstance(earlier, dict) else {}
        if isinstance(value, dict) and _is_group(name):
            merged[name] = merge(earlier, value)
        elif dot:
            merged[name] = earlier | value
        else:
            merged[name] = value
    return merged
