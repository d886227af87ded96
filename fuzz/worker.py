"""Fuzzes one target, with libFuzzer's own arguments after its name."""

import sys

import atheris

# The branches that guide it are recorded as each module is imported.
with atheris.instrument_imports(include=["client", "cronsim", "fsm", "jobspec", "rpc"]):
    from fuzz.targets import TARGETS

atheris.Setup([sys.argv[0], *sys.argv[2:]], TARGETS[sys.argv[1]].run)
atheris.Fuzz()
