"""The argument that the job commands share."""

import click

from moorage.cli.connection import complete

job_argument = click.argument("prefix", metavar="JOB", shell_complete=complete("jobs"))
