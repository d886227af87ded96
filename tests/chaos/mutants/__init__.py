"""Bugs to patch into the product from outside. Each names the invariant that must catch it."""

from tests.chaos.mutants import batch, dark_sites, fences, nodes, returns, rollouts, servers, sites
from tests.chaos.mutants.registry import MUTANTS, wrap

__all__ = [
    "MUTANTS",
    "batch",
    "dark_sites",
    "fences",
    "nodes",
    "returns",
    "rollouts",
    "servers",
    "sites",
    "wrap",
]
