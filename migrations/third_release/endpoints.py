"""The endpoints of release 0.3."""


def upgrade() -> None:
    pass
