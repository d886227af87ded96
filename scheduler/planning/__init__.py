"""Turning the reconciler's decisions into a plan: choosing nodes and ports."""
