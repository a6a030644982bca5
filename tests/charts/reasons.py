"""Finds in the source every reason that can reach a condition."""

import ast
import re

from tests.charts.tools import ROOT

PACKAGE = ROOT / "operator" / "dm_operator"
# Their problems go to a terminal.
_COMMANDS = {"cli", "client", "dmctl", "documents.py", "sandbox"}
_WORD = re.compile(r"[A-Z][A-Za-z]+")


def reasons():
    """Where each is first given. An f-string that starts with a field gives `*Suffix`."""
    paths = [p for p in PACKAGE.rglob("*.py") if p.relative_to(PACKAGE).parts[0] not in _COMMANDS]
    trees = {path: ast.parse(path.read_text()) for path in sorted(paths)}
    positions = _positions(trees.values())
    found = {}
    for path, tree in trees.items():
        for node in ast.walk(tree):
            for reason in _words(_given(node, positions)):
                found.setdefault(reason, f"{path.relative_to(ROOT)}:{node.lineno}")
    return found


def _positions(trees):
    """Which argument is the reason, by the name that is called."""
    positions = {
        "Problem": 0,
        "Cause": 0,
        "working": 0,
        "_lacking": 3,
        "__init__": 0,
        "Readiness": 1,
        "ConditionValue": 2,
    }
    classes = [node for tree in trees for node in ast.walk(tree) if isinstance(node, ast.ClassDef)]
    problems = {"Problem"}
    while more := {c.name for c in classes if problems & set(map(_name, c.bases))} - problems:
        problems |= more
    return positions | dict.fromkeys(problems, 0)


def _given(node, positions):
    match node:
        case ast.Call(func=called) if _name(called) in positions:
            named = [each.value for each in node.keywords if each.arg == "reason"]
            return named or node.args[positions[_name(called)] :][:1]
        case ast.Assign(targets=[target]):
            names = target.elts if isinstance(target, ast.Tuple) else [target]
            return [node.value] if "reason" in map(_name, names) else []
    return []


def _words(nodes):
    for node in nodes:
        match node:
            case ast.Constant(value=str(word)) if _WORD.fullmatch(word):
                yield word
            case ast.JoinedStr(values=[ast.FormattedValue(), ast.Constant(value=word)]):
                yield from (f"*{suffix}" for suffix in _WORD.findall(word) if suffix == word)
            case ast.IfExp():
                yield from _words([node.body, node.orelse])
            case ast.BoolOp(values=parts) | ast.Tuple(elts=parts):
                yield from _words(parts)


def _name(node):
    return getattr(node, "id", None) or getattr(node, "attr", None)
