"""The command line, the pipeline that orders stages, and sweeps."""

from ..core.container_limits import configure_thread_pools

configure_thread_pools()
