"""A way in: scores many slides into one output folder, resuming and watching.
One loop hands slides to a pool, which is this process or a Ray cluster."""

from dbx_edge.runtime.cohort.jobs import Job, Outcome
from dbx_edge.runtime.cohort.ray_pool import LOCAL, RayPool
from dbx_edge.runtime.cohort.run import Cohort, CohortReporter, LocalPool, Pool
from dbx_edge.runtime.cohort.settings import Settings, loading_notices
from dbx_edge.runtime.cohort.watch import SETTLE_SECONDS, Watcher
