"""Envs and games as people write them, each with a trait that once gave a wrong result."""

import ctypes
import os
import random
import time

import gymnasium as gym
import numpy as np
from gymnasium import spaces

import muzero


class Signal(gym.Env):
    """Four times an episode it shows one of two signals, and pays 1 for naming it. A blind agent gets 2."""

    action_space, observation_space = spaces.Discrete(2), spaces.Box(-np.inf, np.inf, (2,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.draw(), {}

    def step(self, action):
        self.time += 1
        paid = self.pay(action == self.signal)
        return self.draw(), paid, self.time == 4, False, {}

    def draw(self):
        self.signal = int(self.np_random.integers(2))
        return self.show(self.signal)

    def show(self, signal):
        return np.float32([signal, self.time])

    def pay(self, is_right):
        return float(is_right)


class Spikes(Signal):
    """One reading in a hundred is garbage. A second sensor then has the signal."""

    def show(self, signal):
        is_bad = self.np_random.random() < 0.01
        return np.float32([1e8 * self.np_random.random() if is_bad else signal, is_bad * (1 + signal)])


class Dropouts(Signal):
    """A fifth of the readings are garbage, each of them different."""

    def show(self, signal):
        is_bad = self.np_random.random() < 0.2
        return np.float32([self.np_random.uniform(1e5, 1e6) if is_bad else signal, is_bad * (1 + signal)])


class Gaps(Signal):
    """Two sensors, of which one or the other is missing."""

    def show(self, signal):
        return np.float32(self.np_random.permutation([-9999, signal]))


class Clock(Signal):
    observation_space = spaces.Box(0, np.inf, (2,), np.float64)

    def show(self, signal):
        return np.array([1.7e9 + signal, 1.7e12])


class UndeclaredClock(Clock):
    observation_space = Signal.observation_space


class LateClock(UndeclaredClock):
    def show(self, signal):
        return np.array([signal, 0.0] if self.time == 0 else [0, 1.7e9 + signal])


class Ledger(Signal):
    """A table with a channel axis. One column is in millions, and another holds the signal."""

    observation_space = spaces.Box(-np.inf, np.inf, (4, 3, 1), np.float32)

    def show(self, signal):
        return np.float32([[[1e6 * self.np_random.random()], [signal], [0]] for _ in range(4)])


class Shaft(Signal):
    """A tall board of bytes, on which the signal is one cell's column."""

    observation_space = spaces.Box(0, 255, (22, 4, 1), np.uint8)

    def show(self, signal):
        board = np.zeros((22, 4, 1), np.uint8)
        board[10, 1 + signal] = 255
        return board


class Tiles(Signal):
    """One cell's kind of tile has the signal. Neighbouring numbers are as unlike as any."""

    observation_space = spaces.Box(0, 255, (5, 5), np.uint8)

    def show(self, signal):
        tiles = np.zeros((5, 5), np.uint8)
        tiles[1, 3] = 100 + 2 * self.np_random.integers(20) + signal
        return tiles


class Cockpit(Signal):
    """The camera has the signal on even steps, and the clock's last digit on odd ones."""

    observation_space = spaces.Dict(
        camera=spaces.Box(0, 255, (3, 64, 90), np.uint8),
        clock=spaces.Box(0, np.inf, (1,), np.float64),
        near=spaces.Tuple([spaces.Discrete(2, start=1), spaces.Box(-1, 4, (3, 5), np.int8)]),
        orders=spaces.Text(9),
    )

    def show(self, signal):
        camera, is_odd = np.zeros((3, 64, 90), np.uint8), self.time % 2
        camera[1, 20:30, 40 * signal :][:, :10] = 0 if is_odd else 200
        near = 1 + is_odd, np.full((3, 5), self.time - 1, np.int8)
        return {"camera": camera, "clock": np.array([1.7e9 + signal * is_odd]), "near": near, "orders": "go"}


def cockpit_torso(shapes):
    import torch

    assert shapes["clock"] == (1,) and shapes["near.0"] == (2,)

    class Torso(torch.nn.Module):
        def forward(self, parts):
            return torch.cat([parts["clock"], parts["near.0"]], 1)

    return Torso()


class Reused(Signal):
    frame = np.zeros(2, np.float32)

    def show(self, signal):
        self.frame[0] = signal
        return self.frame


class Fractions(Signal):
    observation_space = spaces.Dict(level=spaces.Box(0, 255, (1,), np.uint8))

    def show(self, signal):
        return {"level": np.array([0.25 + 0.5 * signal])}


class LateFractions(Fractions):
    def show(self, signal):
        return {"level": np.array([0.5 * self.time])}


class Catalogue(Signal):
    observation_space = spaces.Tuple([spaces.Discrete(10**9, start=5), spaces.Text(8)])

    def show(self, signal):
        return [123_456_789, 123_456_790][signal], "anything"


class BoxedReward(Signal):
    def pay(self, is_right):
        return np.array([[float(is_right)]])


class TwoRewards(Signal):
    def pay(self, is_right):
        return np.zeros(2)


class OldReset(Signal):
    def reset(self):
        return super().reset()[0]


class OldStep(Signal):
    def step(self, action):
        return super().step(action)[:4]


class FromGym:
    __module__ = "gym.core"


class Spaced(Signal):
    def __init__(self, space):
        self.observation_space = space
        space.seed(0)

    def show(self, signal):
        return self.observation_space.sample()


class Noise(Signal):
    def pay(self, is_right):
        return self.np_random.normal()


class Year(Signal):
    """It shows nothing, and ends by itself after `length` steps, with a bonus."""

    def __init__(self, length=2500):
        self.length = length

    def step(self, action):
        self.time += 1
        return (
            np.zeros(2, np.float32),
            0.001 + 7 * (self.time == self.length),
            self.time == self.length,
            False,
            {},
        )


class Dropping(Signal):
    """Every `period` calls, counted over all envs, it raises or gives a NaN."""

    calls = 0

    def __init__(self, period=97):
        self.period, self.is_broken = period, False

    def draw(self):
        assert not self.is_broken, "used again after its fault"
        Dropping.calls += 1
        self.is_broken = Dropping.calls % self.period == 0
        if self.is_broken and Dropping.calls % 2:
            raise ConnectionError("no carrier")
        return super().draw() * (np.nan if self.is_broken else 1)


class Licensed(Signal):
    """At most `seats` can be open in a process."""

    open = most_open = 0

    def __init__(self, seats=1):
        if Licensed.open == seats:
            raise RuntimeError("no free licence")
        Licensed.open += 1
        Licensed.most_open = max(Licensed.most_open, Licensed.open)

    def close(self):
        Licensed.open -= 1


class Sluggish(Signal):
    def __init__(self, seconds=0.3):
        self.seconds = seconds

    def step(self, action):
        time.sleep(self.seconds)
        return super().step(action)


SHOWN = np.zeros(2, np.float32)


class Gathering(Signal):
    """No step returns until all the envs have begun theirs. Meanwhile its observation lies in a global."""

    def __init__(self, folder, count):
        self.folder, self.count, self.steps = folder, count, 0

    def step(self, action):
        SHOWN[:], *rest = super().step(action)
        self.steps += 1
        (self.folder / f"{self.steps}-{os.getpid()}").touch()
        deadline = time.monotonic() + 20
        while len(list(self.folder.glob(f"{self.steps}-*"))) < self.count:
            assert time.monotonic() < deadline, "the envs take turns"
            time.sleep(0.01)
        return (
            SHOWN,
            *rest,
        )


class Dying(Signal):
    def step(self, action):
        if self.time == 2 and action:
            os._exit(1) if np.random.rand() < 0.5 else 1 / 0
        return super().step(action)

    def show(self, signal):
        return np.random.rand(2).astype(np.float32)


class Stuck(Signal):
    """The process's 700th step never returns. It leaves a file `stuck` in `folder`."""

    steps = 0

    def __init__(self, folder, how="sleep"):
        self.folder, self.how = folder, how

    def step(self, action):
        Stuck.steps += 1
        if Stuck.steps == 700:
            open(f"{self.folder}/stuck", "w").close()  # noqa: PTH123
            if self.how == "in C":  # a mutex that is locked twice, which no signal ends
                mutex = ctypes.create_string_buffer(128)
                for _ in range(2):
                    ctypes.CDLL(None).pthread_mutex_lock(mutex)
            time.sleep(10_000)
        return super().step(action)


class Race(muzero.Game):
    """Players add 1 or 2 to a total, and whoever reaches 7 wins `stake`."""

    num_actions = 2

    def __init__(self, stake=1):
        self.total, self.turn, self.stake = 0, 0, stake

    def observation(self):
        return np.arange(9) == self.total

    def current_player(self):
        return np.int64(self.turn % 2)

    def legal_actions(self):
        return np.arange(2)

    def apply_action(self, action):
        self.total, self.turn = self.total + action + 1, self.turn + 1

    def is_terminal(self):
        return np.bool_(self.total >= 7)

    def returns(self):
        return (
            self.is_terminal()
            * np.float32(self.stake)
            * np.float32([-1, 1] if self.turn % 2 == 0 else [1, -1])
        )


class Shuffle(Race):
    """It ends, with a win for the first player, only after `length` moves."""

    def __init__(self, length=0):
        super().__init__()
        self.length = length

    def apply_action(self, action):
        self.turn += 1
        self.total = 7 * (self.turn == self.length)


class Patience(muzero.Game):
    """One player, who may take 30 or roll a die for ten times its pips, which is worth 35."""

    num_actions = 2

    def __init__(self):
        self.won, self.is_rolling = 0, False

    def observation(self):
        return [self.won]

    def current_player(self):
        return 0

    def legal_actions(self):
        return [0, 1]

    def is_chance_node(self):
        return self.is_rolling

    def chance_outcomes(self):
        return [(("pips", pips), 1 / 6) for pips in range(1, 7)]

    def apply_action(self, action):
        self.won = 10 * action[1] if self.is_rolling else 30 * (action == 0)
        self.is_rolling = not self.won

    def is_terminal(self):
        return self.won > 0

    def returns(self):
        return [self.won]


class Handicap(Race):
    """Chance, which all can see, chooses the first total."""

    def __init__(self):
        super().__init__()
        self.total = None

    def is_chance_node(self):
        return self.total is None

    def chance_outcomes(self):
        return [(0, 0.5), (2, 0.5)]

    def apply_action(self, action):
        if self.total is None:
            self.total = action
        else:
            super().apply_action(action)

    def is_terminal(self):
        return self.total is not None and self.total >= 7


class OpenDeal(Race):
    """A start that is never the same twice, and all in view."""

    def __init__(self):
        super().__init__()
        self.cards = [random.random(), random.random()]

    def observation(self):
        return [self.total, *self.cards]

    def returns(self):
        return super().returns() * (1 if self.cards[0] > self.cards[1] else -1)


class HalfOpenDeal(OpenDeal):
    def observation(self):
        return [self.total, self.cards[self.turn % 2]]


class ClosedDeal(OpenDeal):
    observation = Race.observation


class CachedDeal(OpenDeal):
    def __init__(self):
        Race.__init__(self)
        self.cards = np.random.default_rng().random(2).tolist()
        self.sign = 1 if self.cards[0] > self.cards[1] else -1

    def returns(self):
        return Race.returns(self) * self.sign


class Safe(Race):
    """Its code matters once in a million games."""

    def __init__(self):
        super().__init__()
        self.code = random.randrange(10**6)

    def returns(self):
        return super().returns() * (2 if self.code == self.turn else 1)


class Natural(Patience):
    """The die is cast first. A six ends the game at once; anything else leaves a move that pays nothing."""

    def __init__(self):
        self.won, self.is_rolling, self.is_over = 0, True, False

    def apply_action(self, action):
        self.won += action[1] if self.is_rolling else 0
        self.is_rolling, self.is_over = False, not self.is_rolling or self.won == 6

    def is_terminal(self):
        return self.is_over


class SecretHandicap(Handicap):
    def observation(self):
        return [self.turn]


class SecretMoves(Race):
    def observation(self):
        return [self.turn]


class OwnGenerator(Race):
    def __init__(self):
        super().__init__()
        self.rng = np.random.default_rng()

    def apply_action(self, action):
        super().apply_action(action + self.rng.integers(2))


class UndeclaredDice(Race):
    def apply_action(self, action):
        super().apply_action(action + random.randrange(2))
