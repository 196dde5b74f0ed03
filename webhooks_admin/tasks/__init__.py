"""The Huey queue, its tasks and its consumer."""

from .job_queue import Queue

__all__ = ["Queue"]
