"""Go templates, as a job's `template` blocks use them. Nothing here does I/O."""

from jobspec.template.env_file import parse_env
from jobspec.template.parser import Template, parse
from jobspec.template.renderer import Rendered, render
from jobspec.template.sources import ServiceEntry, Sources

__all__ = ["Rendered", "ServiceEntry", "Sources", "Template", "parse", "parse_env", "render"]
