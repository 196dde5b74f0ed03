"""A tag is looked for among ten times as many messages."""

from sqlalchemy import insert, literal, select

from webhooks_admin.db.models import Message, MessageTag
from webhooks_admin.db.sql import id_text

from ...errors import InvalidRun
from ...lab import Lab, say
from ...product import Site, open_site
from ...reading import compare_reads, pages
from ...report import Findings
from ...seeding import seed_history, skip_foreign_keys
from ...traffic.workload import tenant

_T = "/api/v1/tenants/{tenant}"
# Every message has a tag of its own, which is its id with a prefix, and `eu`, which all have.
READS = (
    f"{_T}/messages?tag=order-{{message}}",
    f"{_T}/messages?tag=eu",
    f"{_T}/messages?tag=never-given",
    f"{_T}/deliveries?tag=order-{{message}}",
    "/messages?tenant=&tag=order-{message}",
    "/messages?tag=eu&until={midway}",
    "/deliveries?tenant=&tag=order-{message}",
    "/deliveries?tag=eu",
    "/deliveries?tag=eu&status=failed",
    "/search?q=order-{message}",
    "/search?q=eu",
)
_CHUNK = 20_000


def run(lab: Lab) -> Findings:
    count = lab.size(100_000, 1000)
    # Few tenants, so that the tag that all messages have fills a list's window at either size.
    urls = lab.receiver.urls()[:10]
    with open_site(lab, urls) as small, open_site(lab, urls) as large:
        for site, size in ((small, count), (large, 10 * count)):
            say(f"  seeding {size:,} messages")
            seed_history(site, size, failing=0.03)
            _tag_every_message(site)
            site.installation.start_web()
            site.log_in()
            _check_one_is_found(site)
        work = f"Finding a tag among {10 * count:,} messages"
        return Findings([compare_reads(work, pages(READS, small, large), small, large, f"{count:,} messages")])


def _tag_every_message(site: Site) -> None:
    own, after = literal("order-") + id_text(Message.id), ""
    while True:
        with site.store.write() as tx:
            ids = select(Message.id).where(Message.id > after).order_by(Message.id).limit(_CHUNK)
            if not (chunk := tx.execute(ids).scalars().all()):
                break
            last = chunk[-1]
            skip_foreign_keys(tx.connection)
            for tag in (own, literal("eu")):
                rows = select(Message.id, tag, Message.tenant).where(Message.id > after, Message.id <= last)
                tx.execute(insert(MessageTag).from_select(["message_id", "tag", "tenant"], rows))
        after = last
    site.settle()


def _check_one_is_found(site: Site) -> None:
    def ids(**query: str | int) -> list[str]:
        page = site.http.get(f"{_T.format(tenant=tenant(0))}/messages", params=query, headers=site.authorization)
        return [message["id"] for message in page.json()["data"]]

    if ids(tag=f"order-{(newest := ids(limit=1))[0]}") != newest:
        raise InvalidRun("A tag did not find its message.")
