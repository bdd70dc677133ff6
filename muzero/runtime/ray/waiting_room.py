"""Calls that wait for the rate limiter. Only those that it grants are woken."""

import asyncio
from collections.abc import Callable
from typing import Any


class WaitingRoom:
    def __init__(self, seconds: float, in_order: bool = True) -> None:
        """`in_order`: when one request must wait, by giving None, the later ones must too."""
        self._seconds, self._in_order = seconds, in_order
        self._requests: dict[asyncio.Future[Any], Callable[[], Any]] = {}

    async def wait_for[Granted](self, request: Callable[[], Granted | None]) -> Granted | None:
        """None if it is not granted in time."""
        if (granted := request()) is not None:
            return granted
        answer = asyncio.get_running_loop().create_future()
        self._requests[answer] = request
        await asyncio.wait([answer], timeout=self._seconds)
        self._requests.pop(answer, None)
        return answer.result() if answer.done() else None

    def serve(self) -> None:
        for answer, request in list(self._requests.items()):
            if (granted := request()) is not None:
                del self._requests[answer]
                answer.set_result(granted)
            elif self._in_order:
                return
