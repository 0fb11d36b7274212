"""The gRPC server that one player dials. Unity is the client: each request waits until we answer it.

It stands in for ML-Agents' communicator, which listens on every interface, takes at most 4 MiB, copies each
message through a pipe, and can wait for only one player at a time.
"""

import threading
from collections.abc import Callable
from concurrent.futures import Executor, Future
from contextlib import suppress
from queue import SimpleQueue
from typing import Any

from visenc.experiments.envs.unity import official
from visenc.experiments.envs.unity.official import Proto

import grpc  # isort: skip  (after `official`, which quietens it)

_FAREWELL = official.UnityMessage(header={"status": official.CLOSE}).SerializeToString()
_FAREWELL_SECONDS = 1.0


class PortTakenError(OSError):
    pass


class _Daemon(Executor):
    """One worker that cannot keep Python from exiting, as a pool's does while it holds a request."""

    def __init__(self) -> None:
        self._work: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        threading.Thread(target=self._serve, name="visenc-link", daemon=True).start()

    def _serve(self) -> None:
        while work := self._work.get():
            work()

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        future: Future[Any] = Future()
        self._work.put(lambda: future.set_result(fn(*args, **kwargs)))
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._work.put(None)


class Link:
    """Hands each request to `deliver`, on a thread of its own. Port 0 takes a free one."""

    def __init__(self, host: str, port: int, deliver: Callable[[Proto], None]) -> None:
        self.deliver = deliver
        self._answers: SimpleQueue[bytes] = SimpleQueue()
        self._worker = _Daemon()
        self._closed = False
        handler = grpc.unary_unary_rpc_method_handler(self._exchange, official.UnityMessage.FromString)
        self._server = grpc.server(
            self._worker,
            [grpc.method_handlers_generic_handler(official.SERVICE, {official.METHOD: handler})],
            options=[
                ("grpc.so_reuseport", 0),  # or two runs would share a port, and each other's players
                ("grpc.max_receive_message_length", official.MAX_MESSAGE_BYTES),
            ],
        )
        try:
            self.port: int = self._server.add_insecure_port(
                f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
            )
        except RuntimeError:
            self._worker.shutdown()
            raise PortTakenError from None
        self._server.start()

    def answer(self, message: Proto) -> None:
        message.header.status = official.CONTINUE
        self._answers.put(message.SerializeToString())

    def close(self) -> None:
        """Tells a player that is waiting for an answer to quit."""
        if not self._closed:
            self._closed = True
            self._answers.put(_FAREWELL)
            with suppress(RuntimeError):  # while exiting, Python 3.12 starts no thread to time the grace
                self._server.stop(_FAREWELL_SECONDS).wait(2 * _FAREWELL_SECONDS)
            self._worker.shutdown()

    def _exchange(self, request: Proto, _: object) -> bytes:
        if self._closed:
            return bytes(_FAREWELL)
        self.deliver(request)
        return self._answers.get()
