"""One target under atheris: `python -m tests.fuzz.engine TARGET CONTEXT [libFuzzer's flags]`."""

import importlib
import json
import sys
from pathlib import Path

import atheris


def main(program, target, context_file, *flags):
    with atheris.instrument_imports(include=["dm_operator.mysql"]):
        module = importlib.import_module(f"tests.fuzz.{target}")
    context = json.loads(Path(context_file).read_text())
    own = module.mutator(context) if hasattr(module, "mutator") else None

    def mutate(data, most, seed):
        return own(data, seed)[:most] if own and seed % 4 else atheris.Mutate(data, most)

    with module.checker(context) as check:
        atheris.Setup([program, *flags], check, custom_mutator=mutate)
        atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv)
