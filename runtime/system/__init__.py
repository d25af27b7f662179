"""What the runtime asks of the machine: optional packages, the cache, a spool, and files that are written whole or not
at all. Nothing here knows of slides or models."""

from dbx_edge.runtime.system import extras
from dbx_edge.runtime.system.cores import Cores
from dbx_edge.runtime.system.extras import silence_telemetry
from dbx_edge.runtime.system.memory import release_freed_memory, reuse_freed_batches
from dbx_edge.runtime.system.shell import command_line
from dbx_edge.runtime.system.spool import Spool, SpoolFile
from dbx_edge.runtime.system.stamps import file_stamp
from dbx_edge.runtime.system.startup import launch
from dbx_edge.runtime.system.storage import (
    cache_folder,
    check_vacant,
    flush_names,
    flush_to_disk,
    move,
    new_file,
    new_folder,
    remove_leftovers,
    scratch_in,
    sha256,
    write_text,
)
from dbx_edge.runtime.system.turn import Turn
