"""A way in: `dbx-serve`, which takes scans over HTTP on loopback, and shows results for review.
It is a thin layer over `Analyzer.scan` and the output folder. Only `serve` needs the [serve] extra."""

from dbx_edge.runtime.service.limits import ServiceLimits
from dbx_edge.runtime.service.server import serve
from dbx_edge.runtime.service.token import read_token
