"""A way in: scores many slides into one output folder, resuming and watching.
One loop hands slides to a pool, which is this process or a Ray cluster."""

from dbx_edge.runtime.cohort.job_queue import JobQueue, Orders
from dbx_edge.runtime.cohort.jobs import Job, Outcome
from dbx_edge.runtime.cohort.patients_file import PatientsFile
from dbx_edge.runtime.cohort.ray_pool import LOCAL, RayPool
from dbx_edge.runtime.cohort.run import POLL_SECONDS, Cohort, CohortReporter, LocalPool, Pool
from dbx_edge.runtime.cohort.settings import Settings
from dbx_edge.runtime.cohort.tissue_changes import change_tissue
from dbx_edge.runtime.cohort.watch import SETTLE_SECONDS, Watcher, check_watchable
from dbx_edge.runtime.cohort.worker import SlideWorker
