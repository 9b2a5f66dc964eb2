"""A TCP proxy in front of one server, which makes the network's faults on demand."""

import contextlib
import socket
import threading
from collections.abc import Callable

from servers import HOST


class Link:
    """One client's connection."""

    def __init__(self, client: socket.socket, server: socket.socket) -> None:
        self.client, self.server = client, server
        self.replies_flow = threading.Event()
        self.replies_flow.set()

    def cut(self) -> None:
        for end in (self.client, self.server):
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
        self.replies_flow.set()


class Proxy:
    def __init__(self, server_port: int) -> None:
        self.server_port = server_port  # Where new connections go.
        self._listener = socket.create_server((HOST, 0), backlog=1024)
        self._links: list[Link] = []
        self.port: int = self._listener.getsockname()[1]
        self.client = {"topology": "standalone", "ports": [self.port]}
        self.is_down = False  # New connections are cut at once.
        self.is_silent = False  # Requests are dropped, and connections stay open.
        self.on_request: Callable[[Link, bytes], None] = lambda link, request: None
        self.rewrite: Callable[[bytes], bytes] = lambda request: request
        _spawn(self._accept)

    def close(self) -> None:
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.cut()

    def cut(self) -> None:
        while self._links:
            self._links.pop().cut()

    def go_down(self) -> None:
        self.is_down = True
        self.cut()

    def hold_replies(self) -> None:
        """On the connections that exist. Later ones are not held."""
        for link in list(self._links):
            link.replies_flow.clear()

    def lose_the_reply_to(self, command: bytes) -> None:
        """Holds the replies of the next connection that sends it."""

        def hold(link: Link, request: bytes) -> None:
            if command in request.upper():
                self.on_request = lambda link, request: None
                link.replies_flow.clear()

        self.on_request = hold

    def release_replies(self) -> None:
        for link in list(self._links):
            link.replies_flow.set()

    def _accept(self) -> None:
        while True:
            client, _ = self._listener.accept()
            link = Link(client, socket.create_connection((HOST, self.server_port)))
            for end in (link.client, link.server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._links.append(link)
            if self.is_down:
                link.cut()
            _spawn(self._carry_requests, link)
            _spawn(self._carry_replies, link)

    def _carry_requests(self, link: Link) -> None:
        with contextlib.suppress(OSError):
            while request := link.client.recv(65536):
                self.on_request(link, request)
                if not self.is_silent:
                    link.server.sendall(self.rewrite(request))
        link.cut()

    def _carry_replies(self, link: Link) -> None:
        with contextlib.suppress(OSError):
            while reply := link.server.recv(65536):
                link.replies_flow.wait()
                link.client.sendall(reply)
        link.cut()


def _spawn(work: Callable[..., None], *arguments: object) -> None:
    def run() -> None:
        with contextlib.suppress(OSError):  # The proxy was closed.
            work(*arguments)

    threading.Thread(target=run, daemon=True).start()
