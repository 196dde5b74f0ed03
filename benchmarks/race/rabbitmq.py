"""A throwaway RabbitMQ server on loopback."""

import os
from pathlib import Path

from tests.support.processes import Process, free_port
from tests.support.servers import Server, find_program

# Erlang's schedulers sleep when they have no work. By default they spin, which wastes cores that others share.
_ERLANG_FLAGS = "+sbwt none +sbwtdcpu none +sbwtdio none -start_epmd false -kernel inet_dist_use_interface {127,0,0,1}"


class RabbitMQ(Server):
    """It has its own port mapper (epmd), and reads and writes nothing of a RabbitMQ that the system runs.

    A consumer that asks for no limit of its own may hold `prefetch` messages that it has not acknowledged.
    """

    def __init__(self, prefetch: int) -> None:
        self._prefetch = prefetch
        # Debian's command on the PATH is a wrapper that changes to the system's own user and folders.
        unwrapped = Path("/usr/lib/rabbitmq/bin/rabbitmq-server")
        self._program = unwrapped if unwrapped.exists() else find_program("rabbitmq-server", "rabbitmq-server")
        self._epmd = find_program("epmd", "rabbitmq-server")
        super().__init__("rabbitmq")
        self.url = f"amqp://guest:guest@127.0.0.1:{self.port}"
        self.processes: list[Process] = []

    def start(self) -> None:
        folder = self.directory
        (folder / "rabbitmq.conf").write_text(f"listeners.tcp.1 = 127.0.0.1:{self.port}\n")
        prefetch = f"{{default_consumer_prefetch, {{false, {self._prefetch}}}}}"
        (folder / "advanced.config").write_text(f"[{{rabbit, [{prefetch}]}}].\n")
        (folder / "plugins").write_text("[].\n")
        settings = {
            "PATH": os.environ["PATH"],
            "HOME": folder,
            "LANG": "C.UTF-8",
            "ERL_EPMD_ADDRESS": "127.0.0.1",
            "ERL_EPMD_PORT": free_port(),
            "RABBITMQ_NODENAME": "race@localhost",
            "RABBITMQ_DIST_PORT": free_port(),
            "RABBITMQ_CONF_ENV_FILE": os.devnull,
            "RABBITMQ_CONFIG_FILE": folder / "rabbitmq.conf",
            "RABBITMQ_ADVANCED_CONFIG_FILE": folder / "advanced.config",
            "RABBITMQ_ENABLED_PLUGINS_FILE": folder / "plugins",
            "RABBITMQ_MNESIA_BASE": folder / "data",
            "RABBITMQ_LOG_BASE": folder,
            "RABBITMQ_LOGS": "-",
            "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": _ERLANG_FLAGS,
        }
        environment = {name: str(value) for name, value in settings.items()}
        for program in (self._epmd, self._program):
            self.processes.append(Process([program], folder / f"{program.name}.log", cwd=folder, env=environment))
        self.processes[-1].wait_for_log("Server startup complete")

    def crash(self) -> None:
        for process in reversed(self.processes):
            process.kill()
