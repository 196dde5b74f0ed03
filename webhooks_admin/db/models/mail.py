"""What tenants' contacts have been told by mail. No mail is stored, because each is made just before it is sent."""

from datetime import datetime

from sqlalchemy.orm import Mapped, mapped_column

from ..column_types import Numbers
from .base import Base, Key


class MailRecipient(Base):
    """One address of a tenant, with the result of the latest try to mail it."""

    __tablename__ = "mail_recipients"

    tenant: Mapped[Key] = mapped_column(primary_key=True)
    address: Mapped[Key] = mapped_column(primary_key=True)
    tried_at: Mapped[datetime]  # when the latest try began or ended
    claimed_until: Mapped[datetime | None]  # until then, one worker has the right to mail this address
    problem: Mapped[str | None]  # why the latest try failed
    failures: Mapped[int]  # the number of consecutive tries that failed, other than for an outage of the mail server
    # The times of its latest mails in microseconds since 1970, and of those among them that skipped their wait.
    mailed_at: Mapped[tuple[int, ...]] = mapped_column(Numbers)
    hurried_at: Mapped[tuple[int, ...]] = mapped_column(Numbers)


class MailNotice(Base):
    """The last thing that one address was told about one endpoint."""

    __tablename__ = "mail_notices"

    tenant: Mapped[Key] = mapped_column(primary_key=True)
    endpoint_id: Mapped[Key] = mapped_column(primary_key=True)
    address: Mapped[Key] = mapped_column(primary_key=True)
    change: Mapped[str]  # a `Change` of `mail/news.py`
    since: Mapped[datetime]  # when that change had happened
    told_at: Mapped[datetime]
