"""A way in: scores a slide while it is being scanned. Strips become tiles, which wait in a bounded backlog.
From there on they take the same course as a file's tiles."""

from dbx_edge.runtime.stream.callbacks import LeftOutTile, Listeners, TileScores
from dbx_edge.runtime.stream.limits import ScanLimits
from dbx_edge.runtime.stream.plan import MOST_AREAS, Area, Plan
from dbx_edge.runtime.stream.scan import Scan, ScanBacklog
from dbx_edge.runtime.stream.verdict import RescanRegion, ScanVerdict
