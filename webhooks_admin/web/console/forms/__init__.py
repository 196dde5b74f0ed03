"""The console's form handling. A colander `Schema` declares a form, and a deform `Form` validates and renders it.

A form that is submitted twice takes effect only once (see `repeats`). If the session ends before a form is submitted,
the typed values are kept (see `drafts`). A form that edits stored data uses `EditForm`, which detects conflicting
edits.
"""

from . import nodes
from .edit_form import EditForm, Stored
from .form import Form
from .schema import Group, Schema, Values, refusals_of

__all__ = ["EditForm", "Form", "Group", "Schema", "Stored", "Values", "nodes", "refusals_of"]
