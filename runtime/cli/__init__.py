"""A way in: `dbx-run`, and the options and console that all the commands share.
A command parses its options, calls the library and prints."""

from dbx_edge.runtime.cli import options
from dbx_edge.runtime.cli.console import HELP_OPTIONS, ConsoleReporter, command
from dbx_edge.runtime.cli.run import main
