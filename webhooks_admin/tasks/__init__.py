"""The Huey queue, its tasks and its consumer."""

from .queue import Queue

__all__ = ["Queue"]
