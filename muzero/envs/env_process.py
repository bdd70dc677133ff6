"""An env in a process of its own, so that many can wait at once. Threads would mix up what envs share.

The processes are forked from a launcher that has imported this package, and none of the user's code.
"""

import contextlib
import os
import pickle
import signal
import socket
import subprocess
import sys
import traceback
from multiprocessing.connection import Connection
from typing import Any

import cloudpickle
import numpy as np

from muzero.envs.batch import RAISED, as_env_error
from muzero.envs.protocol import Step, View
from muzero.envs.source import EnvSource
from muzero.errors import EnvError
from muzero.usercode.shipping import adopt_user_code, running_code

_CLOSING_SECONDS = 3
_LARGE_LIBRARIES = ("torch", "tensorflow", "jax", "pandas")  # if these are in use, the forks share one import


class Launcher:
    """Its processes end when it is closed, or when its owner dies."""

    def __init__(self, source: EnvSource) -> None:
        recipe = pickle.dumps((running_code(source.settings.id), cloudpickle.dumps(source)))
        self._requests, theirs = socket.socketpair()
        program = "".join(f"import {name}; " for name in _LARGE_LIBRARIES if name in sys.modules)
        program += f"from {__name__} import serve; serve({theirs.fileno()})"
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-c", program],
                stdin=subprocess.PIPE,
                pass_fds=[theirs.fileno()],
                env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
                start_new_session=True,  # Ctrl-C is for the run, which may need these envs' last steps
            )
        assert self._process.stdin
        with self._process.stdin as pipe:
            pipe.write(recipe)

    def start(self) -> Connection:
        ours, theirs = socket.socketpair()
        with theirs:
            socket.send_fds(self._requests, [b"+"], [theirs.fileno()])
        return Connection(ours.detach())

    def close(self) -> None:
        self._requests.close()
        self._process.wait()


class EnvProcess:
    """Stands in for a GymEnv. After `ask`, the same call only collects the answer."""

    keeps_observations = False

    def __init__(self, connection: Connection, like: Any) -> None:
        self._connection, self._is_asked = connection, False
        self.spec, self.decode = like.spec, like.decode

    def ask(self, method: str, argument: Any) -> None:
        self._is_asked = True
        with contextlib.suppress(OSError):  # its death shows when the answer is collected
            self._connection.send((method, argument, self.keeps_observations))

    def reset(self, seed: int) -> View:
        return self._answer("reset", seed)

    def step(self, action: Any) -> Step:
        return self._answer("step", action)

    def close(self) -> None:
        self._connection.close()

    def _answer(self, method: str, argument: Any) -> Any:
        if not self._is_asked:
            self.ask(method, argument)
        self._is_asked = False
        try:
            answer, self.shown = self._connection.recv()
        except EOFError, OSError:
            raise EnvError("ended its process") from None
        if isinstance(answer, EnvError):
            raise answer
        return answer


def serve(descriptor: int) -> None:
    """The launcher's program."""
    code, source = pickle.load(sys.stdin.buffer)
    if os.fork():  # Ray kills a dismissed actor's children, and a grandchild must be left to end a hung env
        os.wait()
        return
    adopt_user_code(code)
    requests = socket.socket(fileno=descriptor)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # so children are reaped, and `wait` waits for them all
    while received := socket.recv_fds(requests, 1, 1)[1]:
        with Connection(received[0]) as connection:
            if not os.fork():
                requests.close()
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                _run_env(connection, source)
                return
    signal.signal(signal.SIGALRM, lambda *_: os.killpg(0, signal.SIGKILL))
    signal.alarm(_CLOSING_SECONDS)
    with contextlib.suppress(ChildProcessError):
        os.wait()


def _run_env(connection: Connection, source: bytes) -> None:
    np.random.seed()  # or every fork would draw the same numbers
    if "torch" in sys.modules:
        sys.modules["torch"].seed()
    os.set_inheritable(connection.fileno(), False)
    with contextlib.ExitStack() as closing, contextlib.suppress(EOFError, ConnectionError):
        env: Any = None
        while True:
            method, argument, keeps_observations = connection.recv()
            try:
                if not env:
                    env = pickle.loads(source).make()
                    closing.enter_context(contextlib.suppress(Exception))  # a broken env may fail to close
                    closing.callback(env.close)
                env.keeps_observations = keeps_observations
                answer = getattr(env, method)(argument), env.shown if keeps_observations else None
            except RAISED as error:
                answer = as_env_error(error), None
                answer[0].add_note(traceback.format_exc())
            connection.send(answer)
