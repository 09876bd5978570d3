"""The CPU back end: a whole program as one native function."""

from fusewright.deferring import defer

defer(__name__, "batches choices long_tasks routines own_pool side_by_side")
