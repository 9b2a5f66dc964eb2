"""Sends commands on the application's client."""

import time
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any

from .._io.base import REDIS_ERRORS, Client, Command, Runtime, T
from ..events import Key
from .faults import explained, is_outage, is_redirected, was_turned_away
from .pacing import Slots, pauses

_PIPELINE = 1000
_POOL_PATIENCE = 10.0
_POOL_CONTENDERS = 8


class Link:
    def __init__(self, client: Client, runtime: Runtime, prefix: Key) -> None:
        self.client = client
        self.prefix = client.encode(prefix)
        self._runtime = runtime
        self._contenders = Slots(runtime, _POOL_CONTENDERS)

    def name(self, key: Key) -> bytes:
        """The name of a key, a tag, a filter or a queue in Redis."""
        return self.prefix + self.client.encode(key)

    async def call(self, command: Command, *, resend: bool = True) -> Any:
        send = self.client.call if resend else self.client.call_once
        try:
            return await send(command)
        except REDIS_ERRORS as error:
            failure = error
        return await self.recover(failure, partial(send, command), command)

    async def recover(
        self, error: Exception, send: Callable[[], Awaitable[Any]], command: Command
    ) -> Any:
        """Queues a command that was turned away, since a herd is larger than any pool."""
        deadline = time.monotonic() + _POOL_PATIENCE
        if was_turned_away(error, command[0]) and await self._contenders.take(_POOL_PATIENCE):
            try:
                for pause in pauses(0.001, 0.02):
                    try:
                        return await send()
                    except REDIS_ERRORS as again:
                        error = again
                    if not was_turned_away(error, command[0]) or time.monotonic() > deadline:
                        break
                    await self._runtime.sleep(pause)
            finally:
                self._contenders.release()
        raise explained(error, command[0])

    async def send(self, commands: Sequence[Command], *, resend: bool = True) -> list[Any]:
        """Returns a reply or an exception for each command.

        Without `resend`, not even the client repeats a command whose outcome is unknown.
        """
        if len(commands) == 1:
            try:
                return [await self.call(commands[0], resend=resend)]
            except REDIS_ERRORS as error:
                return [error]
        replies: list[Any] = []
        for start in range(0, len(commands), _PIPELINE):
            part = commands[start : start + _PIPELINE]
            try:
                replies += await self._pipeline(part, resend)
            except REDIS_ERRORS as error:
                return replies + [error] * (len(commands) - start)
        return replies

    async def insist(
        self,
        send: Callable[[Sequence[T]], Awaitable[list[Any]]],
        work: Sequence[T],
        patience: float,
    ) -> list[Any]:
        """Repeats what meets an outage, and raises if something does not succeed."""
        deadline = time.monotonic() + patience
        replies = await send(work)
        for pause in pauses(0.02, 0.5):
            failed = [index for index, reply in enumerate(replies) if is_outage(reply)]
            if not failed or time.monotonic() + pause > deadline:
                break
            await self._runtime.sleep(pause)
            again = await send([work[index] for index in failed])
            for index, reply in zip(failed, again, strict=True):
                replies[index] = reply
        return checked(replies)

    async def _pipeline(self, commands: Sequence[Command], resend: bool) -> list[Any]:
        client = self.client
        send = partial(client.pipeline if resend else client.pipeline_once, commands)
        try:
            replies = await send()
        except REDIS_ERRORS as error:
            replies = await self.recover(error, send, commands[0])
        for index, reply in enumerate(replies):
            if isinstance(reply, Exception):
                command = commands[index]
                call = partial(client.call if resend else client.call_once, command)
                try:
                    if is_redirected(reply) and not resend:
                        replies[index] = await self.call(command, resend=False)
                    else:
                        replies[index] = await self.recover(reply, call, command)
                except REDIS_ERRORS as error:
                    replies[index] = error
        return replies


def checked(replies: list[Any]) -> list[Any]:
    for reply in replies:
        if isinstance(reply, Exception):
            raise reply
    return replies
