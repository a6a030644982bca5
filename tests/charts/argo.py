"""Argo CD's health script, in a real Lua with as few libraries as Argo CD gives it."""

from tests.charts.tools import LUA, ROOT, run

SCRIPT = ROOT / "examples" / "gitops" / "argocd" / "health" / "health.lua"


def health(resource):
    """Its status and message."""
    program = f"""
        local script = assert(loadfile({_literal(str(SCRIPT))}))
        setfenv(script, {{obj = {_literal(resource)}, ipairs = ipairs, pairs = pairs}})
        local result = script()
        io.write(result.status, "\\n", result.message or "")
    """
    return tuple(run(LUA.program("lua"), "-", input=program).split("\n", 1))


def _literal(value):
    match value:
        case dict():
            return "{" + ",".join(f"[{_literal(k)}]={_literal(v)}" for k, v in value.items()) + "}"
        case list():
            return "{" + ",".join(map(_literal, value)) + "}"
        case str():
            return '"' + "".join(f"\\{byte:03}" for byte in value.encode()) + '"'
        case None:
            return "nil"
    return str(value).lower()
