"""The `webhooks-admin` command line.

To keep start-up fast, Pyramid, the web server and rich are imported only inside the commands that use them.
"""

import click

from . import api_keys, database, endpoints, erase, importing, operators
from .common import Group
from .incidents import freeze, retract
from .recovery import recover, redeliver
from .running import doctor, periodic, run, serve
from .trying import demo, listen

__all__ = ["main"]


@click.group(cls=Group, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="webhooks-admin")
def main() -> None:
    """Deliver your outgoing webhooks. Start the service with `run`, or try it with `demo`."""


for command in (
    run.run,
    demo.demo,
    doctor.doctor,
    listen.listen,
    redeliver.redeliver,
    redeliver.replay,
    recover.recover,
    freeze.freeze,
    freeze.list_freezes,
    freeze.unfreeze,
    retract.retract,
    retract.list_retractions,
    retract.unretract,
    importing.import_endpoints,
    serve.serve,
    api_keys.api_key,
    operators.operator,
    erase.erase,
    database.migrate,
    periodic.retry,
    periodic.prune,
    database.backup,
    database.move,
    database.rekey,
    endpoints.enable,
    endpoints.disable,
    endpoints.pause,
    endpoints.resume,
    endpoints.retry_now,
):
    main.add_command(command)
