"""The data that passes between the parts of a run.

Shapes: B batch, A actions, P the policy's size, K unroll steps, N rows, O one frame's
shape. An action of several parts adds an axis to each array of actions.
A reward belongs to the player who moved; a value belongs to the player about to move. Where that does not
tell what the others get, each has an axis more, of S seats: that player's, and then those who sit after.
"""

import math
from collections.abc import Generator, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
State = dict[str, Any]  # nested dicts of arrays and JSON values: what a checkpoint can hold
# A long job that yields often, so that its caller stays responsive. It may yield how much it has done.
type Work[Result] = Generator[int | None, None, Result]

# Columns of a model's output, float32 [B, LOGITS + P + chance codes]. The discount is signed: it is
# negative when the turn passes to the opponent, and zero when a game ends.
# With seats, [3, S] more follow: each seat's reward, the discount by how far the turn moves, and each value.
REWARD, DISCOUNT, VALUE, LOGITS = range(4)
# How a move leaves the turn; the classes of the model's turn head. Each further class skips a seat more.
TURN_ENDS, TURN_STAYS, TURN_PASSES = range(3)


@dataclass(frozen=True)
class PartSpec:
    """One part of an observation that has several. Its fields are as in EnvSpec."""

    name: str
    kind: str
    shape: tuple[int, ...]
    dtype: str
    categories: tuple[int, int] | None = None

    @property
    def bytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize


@dataclass(frozen=True)
class EnvSpec:
    name: str
    # A board, a grid and an image are [height, width, channels]. Parts are bytes: see ops/packing.py.
    kind: Literal["vector", "board", "grid", "image", "parts"]
    shape: tuple[int, ...]
    dtype: Literal["uint8", "float32", "float64"]
    num_actions: int  # 1 where there are `components` or `controls`
    num_players: int = 1
    max_episode_steps: int | None = None  # the user's limit, or else one that the env declares
    reward_threshold: float | None = None
    return_bounds: tuple[float, float] | None = None
    # Each symmetry is (the cell each cell is read from, the action each action is read from).
    symmetries: tuple[tuple[tuple[int, ...], tuple[int, ...]], ...] = ()

    components: tuple[int, ...] = ()  # the choices in each part of a MultiDiscrete action
    controls: tuple[tuple[bool, bool], ...] = ()  # whether each continuous part is bounded at -1, and at 1
    chance_outcomes: int = 0  # the most that a game's chance event has
    agents: tuple[str, ...] = ()  # those that share the policy, where there are several
    categories: tuple[int, int] | None = None  # the bounds of a grid's values, if they are few whole numbers
    parts: tuple[PartSpec, ...] = ()
    payoffs: Literal["zero-sum", "constant-sum", "general-sum"] = "zero-sum"
    has_hidden_information: bool = False
    # Search takes a move that reaches one of these returns for the worst or the best possible.
    sure_bounds: tuple[float | None, float | None] | None = None
    interface: str = field(default="", repr=False)  # of a run's Gymnasium env, as envs/interface.py writes it

    @property
    def seats(self) -> int:
        """0 where one number says it all: for one player, and for two who are zero-sum."""
        is_one_number = self.num_players == 1 or (self.num_players == 2 and self.payoffs == "zero-sum")
        return 0 if is_one_number else self.num_players

    @property
    def value_shape(self) -> tuple[int, ...]:
        return (self.seats,) if self.seats else ()

    @property
    def is_contest(self) -> bool:
        """Whether one player's gain is the others' loss, so that strength is a rating."""
        return self.num_players > 1 and self.payoffs != "general-sum"

    @property
    def arrays(self) -> Sequence[EnvSpec | PartSpec]:
        """What an observation holds: its parts, or else one array."""
        return self.parts or [self]

    @property
    def action_shape(self) -> tuple[int, ...]:
        parts = len(self.components or self.controls)
        return (parts,) if parts else ()

    @property
    def action_dtype(self) -> str:
        return "float32" if self.controls else "int64"

    @property
    def policy_size(self) -> int:
        """A logit for each choice, or a mean and a spread for each control."""
        return 2 * len(self.controls) or sum(self.components) or self.num_actions

    @property
    def row_bytes(self) -> int:
        """What replay holds for each position."""
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize + 6 * self.policy_size + 64

    def trained(self, names: Sequence[str]) -> list[bool]:
        """For each of an env's agents, whether it is among `names`. No names means all."""
        return [not names or agent in names for agent in self.agents or [""]]

    def stacked_shape(self, frames: int) -> tuple[int, ...]:
        return (*self.shape[:-1], self.shape[-1] * frames)


class GameTraits(NamedTuple):
    """What random play shows of a game for several players."""

    mean_length: float = 0.0
    has_counts: bool = False  # some features are whole numbers, and more than flags
    action_layout: str | None = None  # as in the settings, like the next
    board_turn: str | None = None


class Positions(NamedTuple):
    """What an agent sees when it is to move."""

    observation: Array  # [B, *O] with the stacked frames joined on the last axis, oldest first
    past_actions: Array  # int64 [B, stacked actions], oldest first; -1 before the episode began
    legal: Array  # bool [B, A]
    states: Sequence[Any] | None = None  # a game's own, or the Lines that lead to them; or envs' adapters
    memory: Array | None = None  # float32 [B, size] what the policy last gave; zeros as an episode begins

    def part(self, rows: slice) -> Positions:
        return Positions._make(None if column is None else column[rows] for column in self)


class Line(NamedTuple):
    """A game from its start. The seed decides its chance events."""

    seed: int
    actions: list[int]


class SearchResult(NamedTuple):
    action: Array  # [B]
    policy: Array  # float32 [B, P] the policy target: shares of the choices, or means and then variances
    value: Array  # float32 [B]
    visits: Array  # int32 [B, candidates]
    memory: Array | None = None


class Rows(NamedTuple):
    """One row per position reached, with the move that led to it. Each frame is in one row."""

    stream: Array  # int64 [N] which of the actor's envs
    first: Array  # bool [N] an episode starts here, and the five fields of the move are unused
    action: Array  # int64 [N]
    at_random: Array  # bool [N] search did not choose the action
    reward: Array  # float32 [N]
    policy: Array  # float32 [N, P] search's policy at the position the move was made from
    value: Array  # float32 [N] search's value there
    observation: Array  # [N, *O]
    legal: Array  # bool [N, A]
    player: Array  # int8 [N] who moves next
    terminal: Array  # bool [N] false at a time limit
    seed: Array  # int32 [N] that the episode began with
    memory: Array  # float32 [N, size] a core's, before it reads this observation


class Segment(NamedTuple):
    """A stretch of one actor's play. Episodes run on from one segment into the next."""

    actor: int
    generation: int  # grows with each resume or restart, so no stream is continued by a stranger
    serial: int
    rows: Rows


class Sequences(NamedTuple):
    """S runs of T successive positions, for a core to read. Each position is a cell, numbered t * S + s."""

    observation: Array  # [T, S, *O] stacked
    past_actions: Array  # int64 [T, S, stacked actions]
    memory: Array  # float32 [T, S, size] as the actor had it
    restart: Array  # bool [T, S] the position before is not this one's past, so `memory` is taken up


class Batch(NamedTuple):
    ids: Array  # int64 [B]
    weight: Array  # float32 [B] importance weights
    observation: Array  # [B, K+1, *O] stacked; only step 0 where no loss reads the rest
    past_actions: Array  # int64 [B, K+1, stacked actions]
    action: Array  # int64 [B, K] action k leads from step k to step k+1
    reward: Array  # float32 [B, K] earned by action k
    turn: Array  # int64 [B, K] a TURN_ class
    policy: Array  # float32 [B, K+1, P] all zero where there is no target
    known: Array  # bool [B, K+1] false past a time limit or the newest step: no loss there
    observed: Array  # bool [B, K+1] also false past a terminal
    # A return is partial_return + bootstrap_discount * value(bootstrap). There is one of n steps for each of
    # the K+1 steps. With action values, one of a single step for each of the K moves comes after those.
    partial_return: Array  # float32 [B, returns]
    bootstrap_discount: Array  # float32 [B, returns] signed; zero where the return is complete
    bootstrap_row: Array  # int64 [B, returns] which of these M positions ends each return; 0 if none does
    later_row: Array  # int64 [B, K] with `learner.encode_once`: which of them steps 1 to K are. Or else empty
    bootstrap_observation: Array  # [M, *O] stacked
    bootstrap_past_actions: Array  # int64 [M, stacked actions]
    # With action values, and otherwise empty or false:
    bootstrap_noise: Array  # float32 [M, controls or P] draws the action there; -inf rules one out
    noise: Array  # float32 [B, controls] draws the controls that the policy is improved at
    legal: Array  # bool [B, A] at step 0
    at_random: Array  # bool [B, K+1] the step's move is off-policy, so its target is only that move's value
    reward_pace: Array  # float32 [B] of controls, and the same for all: see `replay.statistics`
    # With a core, and otherwise empty:
    cell: Array  # int64 [B, K+1] where each step is among the sequences
    bootstrap_cell: Array  # int64 [M]
    sequences: Sequences | None = None
    frames: Array | None = None  # only on its way to the learner: see replay/frames.py


class Trajectories(NamedTuple):
    """An actor-critic's batch: T successive moves in each of B streams, across the ends of episodes."""

    ids: Array  # int64 [0] nothing is prioritised
    observation: Array  # [T, B, *O] stacked, where the move was made from
    past_actions: Array  # int64 [T, B, stacked actions]
    legal: Array  # bool [T, B, A]
    policy: Array  # float32 [T, B, P] the one that acted
    action: Array  # [T, B]
    reward: Array  # float32 [T, B]
    real: Array  # bool [T, B] false where a shorter stream is padded
    first: Array  # bool [T, B] an episode's first move
    continues: Array  # bool [T, B] the next row goes on from where this move led
    cut: Array  # bool [T, B] it does not, though the episode has not terminated
    cut_observation: Array  # [M, *O] where each cut move led, in order
    cut_past_actions: Array  # int64 [M, stacked actions]
    memory: Array  # float32 [B, size] a recurrent policy's, before the first row


TrainingBatch = Batch | Trajectories


class Priorities(NamedTuple):
    ids: Array  # int64 [B]
    error: Array  # float32 [B]


class ReanalysisRequest(NamedTuple):
    ids: Array  # int64 [B]
    positions: Positions
    lead_up: Sequences | None = None  # with a core: one that ends at each position


class Reanalysis(NamedTuple):
    ids: Array  # int64 [B]
    policy: Array  # float32 [B, P]
    value: Array  # float32 [B]


class Job(NamedTuple):
    """What replay asks of an actor next."""

    steps: int
    training_step: int
    reanalysis: ReanalysisRequest | None
    is_logged: bool = False  # the steps are a dataset's, so there is only reanalysis to do


class Fill(NamedTuple):
    """What one of replay's shards holds."""

    steps: int = 0  # delivered since it was made
    size: int = 0
    priority: float = 0.0  # in all
    can_sample: bool = False


class Draw(NamedTuple):
    """Batches that a shard is to make."""

    shard: int
    batches: int
    training_step: int
    weight: float = 1.0  # that their importance weights average


class Delivery(NamedTuple):
    segment: Segment | None  # None for a dataset's steps
    reanalysis: Reanalysis | None
    steps: int  # of envs; one step of a team's env is a move by each agent


class Weights(NamedTuple):
    training_step: int
    arrays: dict[str, Array]
    plan: Any = None  # how to run them without torch; derived, never saved


class Graphs(NamedTuple):
    """An export's plan. Each ONNX graph is one of the model's methods, on flat arrays."""

    state_shape: tuple[int, ...]
    outputs: int
    later_outputs: int
    memory_size: int
    initial: bytes
    recurrent: bytes | None = None
    recall: bytes | None = None


@dataclass(frozen=True)
class Score:
    """Raw returns of fresh episodes. `low` and `high` bound the mean with 95% confidence."""

    episodes: int
    mean_return: float
    low: float | None
    high: float | None
    mean_length: float
    wins: int | None = None
    draws: int | None = None
    losses: int | None = None
    worst_case: float | None = None  # set when every line of play was tried
    cut: int = 0  # episodes that the env did not end. They count as far as they got, and games as draws
    errors: int = 0  # times that the env failed, and an episode was played again
    baselines: dict[str, float] | None = None  # the mean return of each of the user's, on the same seeds
    baselines_cut: dict[str, int] | None = None  # as `cut`
    returns: tuple[float, ...] = field(default=(), repr=False)  # of each episode
    rivals_returns: tuple[tuple[float, ...], ...] = field(default=(), repr=False)  # in each game

    def as_dict(self) -> dict[str, Any]:
        """Without the returns of single episodes."""
        return {
            name: value for name, value in asdict(self).items() if name not in ("returns", "rivals_returns")
        }

    @property
    def typical(self) -> float:
        """What a target is first compared with."""
        return self.mean_return if self.worst_case is None else self.worst_case

    @property
    def assured(self) -> float:
        """What a target is confirmed by."""
        return min(self.typical, self.mean_return if self.low is None else self.low)


Scores = dict[str, Score]  # by opponent; the key is empty for a single-player env


class Match(NamedTuple):
    """The points that two players took from each other."""

    one: str
    other: str
    won: float
    lost: float


class Rating(NamedTuple):
    """Random play has 0. `low` and `high` place it among all rated players, with 95% confidence."""

    elo: float
    low: float
    high: float


class Evaluation(NamedTuple):
    """A routine measurement of the newest weights."""

    weights: Weights
    scores: Scores
    is_being_confirmed: bool  # it has reached the target
    rating: Rating | None = None  # in a contest, as are the next two
    opponents_elo: dict[str, float] | None = None
    cost: float = 0.0  # of its search, in steps of self-play

    @property
    def mean_return(self) -> float:
        """Over all opponents."""
        return sum(score.mean_return for score in self.scores.values()) / len(self.scores)


class Best(NamedTuple):
    weights: Weights
    trial: list[float]  # the returns that it was chosen by, which flatter it
    worst_case: float | None = None
    scores: Scores | None = None  # of episodes played after that, which no choice may read
    league: tuple[Match, ...] = ()  # in a contest: all of the run's matches so far
    rating: Rating | None = None

    @property
    def step(self) -> int:
        return self.weights.training_step


class EvaluationTask(NamedTuple):
    best: Best | None
    env_steps: int  # of the run so far, logged ones too, which bound what the evaluation may spend
    is_last: bool


class Verdict(NamedTuple):
    """What follows from an Evaluation."""

    best: Best
    confirmation: Scores | None = None
    solved: bool = False
    is_over: bool = True  # or else a later Verdict has more of the best weights' score
    seconds: float = 0.0  # of work, since the Verdict before


@dataclass
class Report:
    """Measurements from one piece of a worker's work."""

    role: str
    actor: int | None = None
    samples: dict[str, list[float]] = field(default_factory=dict)
    histograms: dict[str, tuple[Array, Array]] = field(default_factory=dict)  # counts, and their edges
    gradients: dict[int, dict[str, Array]] = field(default_factory=dict)  # by training step and parameter
    errors: list[str] = field(default_factory=list)  # of envs, which were then made again
    notices: list[str] = field(default_factory=list)  # for the user

    def add(self, **values: float) -> None:
        for name, value in values.items():
            self.samples.setdefault(name, []).append(float(value))


class Counters(NamedTuple):
    env_steps: int = 0
    training_steps: int = 0
    replay_size: int = 0
    logged_steps: int = 0  # for which a dataset has stood in for the env

    @property
    def steps(self) -> int:
        """What updates, evaluations and metrics keep pace with."""
        return self.env_steps + self.logged_steps


class ReplayChanges(NamedTuple):
    """What replay has to add to a checkpoint. Each piece has an `id` column."""

    rows: dict[str, Array]
    targets: dict[str, Array]
    oldest_id: int  # row pieces that end before this are no longer needed
    next_id: int
    oldest_targets: int  # nor are the target pieces of earlier checkpoints than this
    shard: int = 0


class Snapshot(NamedTuple):
    state: State  # of the learner and of replay, under those names
    changes: list[ReplayChanges]  # a shard's first has its rows; each has some of the targets


Status = Literal["running", "solved", "finished", "interrupted", "failed"]


@dataclass(frozen=True)
class Summary:
    """A run as of its latest checkpoint: summary.json, and what `muzero.train` returns."""

    status: Status
    run_dir: str
    env_steps: int
    training_steps: int
    replay_size: int
    wall_seconds: float
    best_return: float | None  # of the best weights, on episodes played after they were chosen
    best_scores: dict[str, dict[str, Any]] | None  # each a Score, by opponent
    error: str | None = None
    signal: int | None = None
    restarts: int = 0
    best_interval: list[float] | None = None  # of best_return, at 95%
    why_no_score: str | None = None
    env_errors: int = 0
    best_elo: dict[str, float] | None = None  # in a contest, the best weights' Rating
    logged_steps: int = 0
