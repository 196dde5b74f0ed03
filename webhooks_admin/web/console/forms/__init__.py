"""Forms: a colander `Schema` of `nodes` declares one, and a deform `Form` reads it and draws it.

Every form acts once (`repeats`) and outlives its session (`drafts`). One that edits something is an `EditForm`.
"""

from . import nodes
from .edit_form import EditForm, Stored
from .form import Form
from .schema import Group, Schema, Values, refusals_of

__all__ = ["EditForm", "Form", "Group", "Schema", "Stored", "Values", "nodes", "refusals_of"]
