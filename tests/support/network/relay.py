"""A TCP relay on loopback that stands for a proxy, a load balancer or a name that is moved to another server."""

import contextlib
import selectors
import socket
import socketserver
import threading


class Relay(socketserver.ThreadingTCPServer):
    """New connections go to `target_port`, which a test may change."""

    def __init__(self, target_port):
        super().__init__(("127.0.0.1", 0), None)
        self.target_port = target_port
        self.port = self.server_address[1]
        self._silenced = threading.Event()
        self._closing = threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def in_front_of(self, url):
        return url.replace(f":{self.target_port}/", f":{self.port}/")

    def silence_open_connections(self):
        """They go on acknowledging, and pass nothing on, not even a close. New connections work."""
        silenced, self._silenced = self._silenced, threading.Event()
        silenced.set()

    def finish_request(self, client, _):
        silenced = self._silenced
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", self.target_port)) as server:
            peers = {client: server, server: client}
            selector = selectors.PollSelector()  # Unlike select(), it takes descriptors above 1,023.
            for end in peers:
                selector.register(end, selectors.EVENT_READ)
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while not self._closing.is_set():
                for end in [key.fileobj for key, _ in selector.select(0.05)]:
                    data = end.recv(1 << 16)
                    if silenced.is_set():
                        if not data:
                            selector.unregister(end)
                    elif data:
                        peers[end].sendall(data)
                    else:
                        return

    def server_close(self):
        self._closing.set()
        self.shutdown()
        super().server_close()
