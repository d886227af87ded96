"""Every target, by name."""

from fuzz import frames, texts

TARGETS = texts.TARGETS | frames.TARGETS
