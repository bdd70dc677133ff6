"""The order of a tape's kernels. Some run on a helper thread, and those that need their results wait.

Memory is named by its address. No kernel passes one that writes what it reads, so the numbers are the same.
"""

from collections.abc import Callable

from muzero.jobs.helper import Helper

type Kernel = Callable[[], object]


class Lanes:
    def __init__(self, helper: Helper | None) -> None:
        self._helper = helper
        self.main: list[Kernel] = []
        self._postponed: list[Kernel] = []
        self._unwritten: set[int] = set()  # by kernels that are aside or postponed
        self._unread: set[int] = set()
        self._started: list[Kernel] = []

    def lane_for(
        self, reads: set[int], makes: set[int], overwrites: set[int], in_order: bool
    ) -> list[Kernel]:
        """Where the next kernel goes. One that draws random numbers must stay `in_order`."""
        must_wait = bool(reads & self._unwritten)
        if overwrites & (self._unwritten | self._unread) or (must_wait and (overwrites or in_order)):
            self.join()
        elif must_wait:
            self._unwritten |= makes
            self._unread |= reads
            return self._postponed
        return self.main

    def set_aside(self, lane: list[Kernel], kernel: Kernel, reads: set[int], makes: set[int]) -> None:
        """For a kernel that takes long, holds no lock, and shares no scratch between threads."""
        if not (helper := self._helper) or lane is not self.main:
            lane.append(kernel)
            return
        self._unwritten |= makes
        self._unread |= reads
        lane.append(lambda: self._started.append(helper.start(kernel)))

    def join(self) -> None:
        if self._unwritten:
            self.main += [self._finish, *self._postponed]
            self._postponed, self._unwritten, self._unread = [], set(), set()

    def _finish(self) -> None:
        while self._started:
            self._started.pop()()  # from the end, while the helper works from the start
