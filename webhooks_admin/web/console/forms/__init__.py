"""Forms: a colander `Schema` of `nodes` declares one, and a deform `Form` reads it and draws it."""

from . import nodes
from .form import Form
from .schema import Group, Schema, Values, refusals_of

__all__ = ["Form", "Group", "Schema", "Values", "nodes", "refusals_of"]
