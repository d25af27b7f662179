"""A way in: `dbx-serve`, which takes scans over HTTP, and shows results for review to those who are let in.
It is a thin layer over `Analyzer.scan` and the output folder. Only `serve` needs the [serve] extra."""

from dbx_edge.runtime.service.access import read_access
from dbx_edge.runtime.service.intake import Intake
from dbx_edge.runtime.service.limits import ServiceLimits
from dbx_edge.runtime.service.listening import LOOPBACK
from dbx_edge.runtime.service.server import serve
from dbx_edge.runtime.service.users import UsersFile
