"""Every setting, with its type, range, default and meaning."""

from typing import Annotated, Any, Literal, Self, TypedDict

import pytz
from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from muzero.errors import suggest

Count = Annotated[int, Field(ge=1, le=10**15)]
CountOrZero = Annotated[int, Field(ge=0, le=10**15)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Fraction = Annotated[float, Field(ge=0, le=1)]
Channels = Literal["first", "last"]
Dtype = Literal["uint8", "float32", "float64"]
Scaling = Literal["robust", "plain", "background"]

ACTOR_CRITICS = ("impala", "ppo", "a2c", "a3c")
_ACTORS_FOR_A_SHARD = 16


def is_bot(opponent: str) -> bool:
    """Whether it names the user's own code."""
    return opponent.rpartition(":")[0].lower() not in ("", "mcts")


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True, defer_build=True
    )


class PartSettings(TypedDict, total=False):
    observation_kind: Literal["vector", "board", "grid", "image"]
    channels: Channels
    observation_dtype: Dtype
    scaling: Scaling


class EnvSettings(Section):
    id: str = ""
    """The env, as `--env` takes it, but never a preset."""
    kwargs: dict[str, Any] = {}
    """Arguments for the env's constructor."""
    max_episode_steps: Count | None = None
    """Cut episodes at this length. Unset: only those that will not end are cut."""
    observation_kind: Literal["vector", "board", "grid", "image", "parts"] | None = None
    """How observations are read. Only an image is shrunk or shifted. Unset: inferred."""
    channels: Channels | None = None
    """Which axis of a board, grid or image holds its channels. Unset: inferred."""
    observation_dtype: Dtype | None = None
    """How observations are stored. Unset: inferred."""
    scaling: Scaling | None = None
    """Standardise each pixel (background), each channel (plain), or each feature without its outliers."""
    parts: dict[str, PartSettings] = {}
    """The four settings above for each part of a Dict or Tuple, by its name. What is left out is inferred."""
    max_one_hot: Count = 1024
    """Discrete observations with more values than this are embedded digit by digit."""
    action_masks: bool = True
    """Use the action masks that the env gives."""
    observation_range: tuple[float, float] | None = None
    """Scale observations from this range. Unset: standardise them as `scaling` says."""
    levels: tuple[float, ...] = ()
    """Give each of these values a channel of its own, where a game's observations take only them."""
    stacked_frames: Annotated[int, Field(ge=1, le=128)] = 1
    """How many of the latest observations the model sees."""
    stacked_actions: Annotated[int, Field(ge=0, le=128)] = 0
    """How many of the latest actions the model sees."""
    action_repeat: Count = 1
    """Env steps for each decision, with their rewards summed."""
    reward_clip: Positive | None = None
    """Clip rewards to plus or minus this for learning. Scores stay raw."""
    image_size: Annotated[int, Field(ge=8)] = 84
    """Shrink larger images to at most this height and width. Another size marks a large grid as an image."""
    grayscale: bool = False
    """Turn RGB images to grey."""
    max_pool: bool = False
    """Atari: show the brighter of the last two frames at each pixel, since some sprites flicker."""
    noop_starts: CountOrZero = 30
    """Atari: up to this many frames of no action begin an episode."""
    fire_on_reset: bool = True
    """Atari: press FIRE to begin an episode and after a lost life."""
    terminal_on_life_loss: bool = True
    """Atari: learn from a lost life as an episode's end. Scores stay those of whole games."""
    sticky_actions: Fraction | None = None
    """Atari: the chance that a frame repeats the last action. Unset: the env's own (0.25 in v5)."""
    payoffs: Literal["zero-sum", "constant-sum", "general-sum"] | None = None
    """What the returns of a game's players add up to. Unset: as the game declares, or random play shows."""
    hidden_information: bool | None = None
    """Whether a game hides something from a player. Unset: as the game declares, or a test shows."""
    trained_agents: tuple[str, ...] = ()
    """PettingZoo: learn from, and score, only these agents. The rest act by the same policy."""

    def for_part(self, name: str) -> Self:
        return self.model_copy(update={"observation_kind": None, **self.parts.get(name, {}), "parts": {}})

    @property
    def history(self) -> int:
        """How many positions, the current one included, the model's input is made from."""
        return max(self.stacked_frames, self.stacked_actions)


class SearchSettings(Section):
    rule: Literal["puct", "gumbel"] = "gumbel"
    """How search picks actions and forms the policy target."""
    simulations: Annotated[int, Field(ge=1, le=100_000)] = 16
    """Simulations for each move in self-play and reanalysis."""
    candidates: Annotated[int, Field(ge=2, le=4096)] | None = None
    """Sampled MuZero: actions drawn at each node. Unset: every action of a Discrete space."""
    value_bounds: tuple[float, float] | None = None
    """Known bounds on values. Search normalises by them, widened by any value outside."""
    min_value_range: Fraction = 0.003
    """Value gaps under this share of the model's value range are not stretched to full size."""
    proofs: bool = True
    """AlphaZero: back up proven wins, losses and draws exactly, and search them no further."""
    reuse: bool = True
    """AlphaZero: keep evaluations for positions that come again, in this search or a later one."""
    outcomes: Annotated[int, Field(ge=1, le=1024)] = 1
    """AlphaZero in a Gymnasium env: how many times each action is tried, to average over its chance."""
    puct_policy: Literal["regularized", "visits"] = "regularized"
    """PUCT: act on and learn the policy that visit counts approximate (Grill et al. 2020), or the counts."""
    forced_fraction: Fraction = 0.5
    """PUCT: this share of simulations first goes to the root's actions in turn, likeliest first."""
    pb_c_init: NonNegative = 1.25
    """PUCT: the weight of the prior."""
    pb_c_base: Positive = 19652
    """PUCT: the visit count over which that weight grows."""
    dirichlet_alpha: Positive = 0.3
    """PUCT: the concentration of root noise."""
    noise_fraction: Fraction = 0.25
    """PUCT: the share of root noise in the prior."""
    uniform_fraction: Fraction = 0.02
    """The share of a uniform prior in training's policy targets, so that no action is written off."""
    considered_actions: Annotated[int, Field(ge=1, le=1024)] = 16
    """Gumbel: actions sampled at the root for sequential halving."""
    visit_offset: NonNegative = 50
    """Gumbel: added to the largest visit count to weigh values against logits."""
    value_scale: NonNegative = 0.1
    """Gumbel: multiplies that weight."""


class ModelSettings(Section):
    kind: Literal["mlp", "resnet"] = "mlp"
    """The latent state is a vector (mlp) or a grid (resnet, for boards, grids and images)."""
    size: Literal["small", "medium", "large", "paper"] = "small"
    """Sets the defaults of `latent`, `hidden` and the blocks, from a laptop's model to the papers'."""
    filters: Annotated[int, Field(ge=0, le=4096)] = 0
    """mlp: how many keypoints are found in a board, grid or image, and its summary's size. 0 flattens it."""
    embedding: Annotated[int, Field(ge=0, le=4096)] = 0
    """The size of a learned vector for each value of a grid of small whole numbers. 0: only amounts."""
    counts: Annotated[int, Field(ge=0, le=1024)] = 0
    """Whole numbers up to this in a game's vector are also read as categories, by `embedding`."""
    action_layout: Literal["cells", "planes", "columns", "rows"] | None = None
    """resnet: actions are numbered by cell and then kind, by kind and then cell, by column, or by row."""
    board_turn: Literal["upside-down", "mirrored", "half-turn", "transposed"] | None = None
    """resnet: how the next player sees the board, if not in the same way."""
    torso: str | None = None
    """Your own observation encoder: `module:Name` or `file.py:Name`."""
    dynamics: str | None = None
    """Your own dynamics network, named in the same way."""
    latent_norm: Literal["layer", "min-max"] = "layer"
    """How latent states are normalised. The paper's way is min-max."""
    latent: Count = 64
    """The latent vector's size, or the grid's channels."""
    hidden: Count = 128
    """The width of dense layers."""
    torso_blocks: Annotated[int, Field(ge=0, le=100)] = 0
    """Residual blocks in the representation network."""
    dynamics_blocks: Annotated[int, Field(ge=0, le=100)] = 0
    """Residual blocks in the dynamics network."""
    bins: Annotated[int, Field(ge=3, le=10_001)] = 31
    """Bins of the reward and value distributions."""
    action_values: bool = False
    """One player: learn action values off-policy, and search by them wherever the model is unsure."""
    value_prefix: Annotated[int, Field(ge=0, le=100)] = 0
    """Predict reward sums with an LSTM that restarts after this many steps. 0 predicts each reward."""
    chance_codes: Annotated[int, Field(ge=1, le=1024)] = 1
    """Stochastic MuZero: the outcomes that the model may learn for an action."""
    min_std: Positive = 0.1
    """Continuous actions: the policy's least standard deviation, where the bounds are -1 and 1."""
    core: Literal["lstm", "gru"] | None = None
    """A recurrent layer, for envs whose observations hide part of the state."""

    @property
    def memory_size(self) -> int:
        return self.hidden * {None: 0, "gru": 1, "lstm": 2}[self.core]


class SelfPlaySettings(Section):
    envs: Count = 16
    """Envs in all, shared out among the actors. Each actor gets at least one."""
    env_processes: bool = False
    """Step a Gymnasium env's instances at once, each in its own process. In evaluation too."""
    segment_steps: Count = 8
    """Steps in each env before an actor sends them. Search on Ray may play more while the learner waits."""
    temperature: NonNegative = 1.0
    """Exploration at the start. PUCT samples its policy to the power 1/T; Gumbel scales its noise by T."""
    final_temperature: NonNegative = 1.0
    """Exploration at the end of the schedule."""
    temperature_steps: Count = 10_000
    """Training steps over which temperature moves to its final value."""
    actor_temperatures: tuple[NonNegative, ...] = ()
    """A fixed temperature for each actor, in place of the schedule."""
    random_moves: Fraction = 0.03
    """The chance, at each move, of a uniformly random action. Value targets do not follow it."""
    opening_moves: CountOrZero = 0
    """Each episode begins with from 0 to this many random moves."""
    wandering: Fraction = 0.5
    """The share of envs in which most moves are random, while most episodes have the same return."""
    random_run: Annotated[int, Field(ge=1, le=100_000)] = 30
    """The longest that a random action is held. A run of n weighs 1/n^2, or 1/n in half the wanderers."""
    control_noise: NonNegative = 0.0
    """The deviation of pink noise on controls, where the bounds are -1 and 1. It falls with training."""
    reward_bonus: str | None = None
    """Your own addition to the rewards that are learned from: `module:name` or `file.py:name`."""
    reanalyse: NonNegative = 2.0
    """Stored positions searched again for each env step."""
    gpus: Fraction = 0
    """The share of a GPU that each actor searches on. 0 searches on the CPU."""
    device_ids: tuple[CountOrZero, ...] = ()
    """In place of `gpus`: each actor's GPU on this machine, or one for all."""


class ReplaySettings(Section):
    capacity: Count = 200_000
    """Positions kept. The oldest go first. An actor-critic sets it to what its queue needs."""
    window: Annotated[float, Field(gt=0, le=1)] = 1.0
    """Only this share of all positions so far is learned from: the newest, and at least 2,000."""
    shards: Annotated[int, Field(ge=1, le=1024)] | None = None
    """Ray actors that share those positions. Unset: one for every 16 self-play actors."""
    warmup_steps: Count = 512
    """Env steps before the first update."""
    alpha: NonNegative = 0.5
    """Priority is the value error to this power. 0 samples uniformly."""
    beta: Fraction = 0.8
    """The importance-weight exponent at the start. It anneals to 1, where values are unbiased."""
    beta_steps: Count = 1000
    """Training steps over which beta reaches 1."""


class LearnerSettings(Section):
    batch_size: Count = 128
    """Positions in each update; for PPO, in each minibatch."""
    steps_per_update: Positive = 8
    """Env steps for each update. Whichever side is ahead waits."""
    early_updates: CountOrZero = 0
    """This many first updates come at least every 8 env steps, so that an easy task needs few."""
    discount: Annotated[float, Field(gt=0, le=1)] = 0.99
    """The discount for each step."""
    horizon_growth: Positive | None = None
    """The horizon, 1/(1 - discount), starts at 20 steps and grows by this each update, up to `discount`'s."""
    unroll: Annotated[int, Field(ge=0, le=100)] = 3
    """Model steps unrolled in the loss. AlphaZero has none."""
    td_steps: Annotated[int, Field(ge=1, le=10_000)] = 5
    """Rewards summed before a value target bootstraps."""
    td_lambda: Fraction = 1.0
    """Under 1, value targets mix in the values met on the way, as in TD(lambda) and GAE."""
    bootstrap: Literal["network", "search"] = "network"
    """Bootstrap from the target network, or from stored search values."""
    target_interval: Count = 50
    """Updates between copies to the target network."""
    encode_once: bool = False
    """An unroll's returns end at one step, and the target network also gives the consistency targets."""
    averaging: Fraction = 0.0
    """Act with an average of the weights over about this share of the updates so far."""
    optimizer: Literal["adamw", "adam", "sgd", "muon"] = "adamw"
    """The optimiser. `muon` orthogonalises the updates of hidden layers, and is AdamW elsewhere."""
    learning_rate: Positive = 2e-3
    """The learning rate at the start."""
    schedule: Literal["constant", "exponential", "cosine", "budget"] = "constant"
    """How the learning rate falls. `budget` is a cosine over `max_env_steps`, if that is set."""
    decay_steps: Count = 100_000
    """Updates over which the learning rate falls by `decay_rate`."""
    decay_rate: Annotated[float, Field(gt=0, le=1)] = 0.1
    """The learning rate after `decay_steps`, as a share of the first. Cosine then stays there."""
    momentum: Annotated[float, Field(ge=0, lt=1)] = 0.9
    """SGD's momentum, or Adam's first beta."""
    weight_decay: NonNegative | None = None
    """Unset: 0.05 for muon and adamw, which decouple it; 1e-4 for adam and sgd, as an L2 term."""
    max_gradient_norm: Positive = 5.0
    """Clip gradients to this norm."""
    value_weight: NonNegative = 1.0
    """The weight of the value loss."""
    imitation: Fraction = 1.0
    """With action values: how far the policy imitates search where the model is sure, and not Q."""
    pessimism: Annotated[float, Field(ge=0, lt=1)] = 0.0
    """With action values: how much more Q's loss weighs a value that is too high. It fades under chance."""
    conservatism: NonNegative = 0.0
    """With action values: the weight of a loss that keeps the agent to actions that replay has tried."""
    consistency_weight: NonNegative = 5.0
    """The weight of the distance between unrolled latents and those of the real observations."""
    centring_weight: NonNegative = 0.0
    """The weight of a loss on what all latents have in common, which keeps them from collapsing."""
    decoder_weight: NonNegative = 0.0
    """The weight of a loss for recovering the observation from unrolled latents."""
    extra_losses: tuple[str, ...] = ()
    """Your own loss terms, each `module:name` or `file.py:name`."""
    dynamics_gradient_scale: Fraction = 1.0
    """Scales the gradient that flows back out of each dynamics step. The paper's is 0.5."""
    augment: bool = False
    """Shift and brighten images at random."""
    symmetries: bool = True
    """Train on a board's symmetries, where the game declares them."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """Where the learner runs. `auto` takes a GPU if there is one."""
    gpus: Annotated[float, Field(gt=0, le=1)] | None = None
    """The share of a GPU that each learner must have. Unset: as much as self-play leaves, if any."""
    device_ids: tuple[CountOrZero, ...] = ()
    """In place of `gpus`: each learner's GPU on this machine, or one for all."""
    cuda_graphs: bool = False
    """On a GPU: replay updates as CUDA graphs, upload through pinned memory, and run ResNets in bfloat16."""
    backend: Literal["gloo", "nccl"] = "gloo"
    """How several learners sum their gradients. `nccl` needs a whole GPU for each."""
    threads: Count = 1
    """Torch's threads in the learner, for large models. More than one turn most fast paths off."""


class ActorCriticSettings(Section):
    entropy_weight: NonNegative = 0.01
    """The weight of the bonus for the policy's entropy."""
    normalise_advantages: bool = True
    """Give each update's advantages a mean of 0 and a deviation of 1."""
    epochs: Annotated[int, Field(ge=1, le=1000)] = 4
    """PPO: passes over each round of play."""
    clip: Positive = 0.2
    """PPO: how far an action's probability ratio may move from 1."""
    value_clip: Positive | None = 1.0
    """PPO: how far a value may move in one round, in standard deviations of the returns."""
    queue: Annotated[int, Field(ge=1, le=1000)] = 3
    """IMPALA: segments that an actor may have waiting for the learner."""
    rho_limit: Positive = 1.0
    """IMPALA: V-trace's limit on the importance weight of a step."""
    trace_limit: Positive = 1.0
    """IMPALA: V-trace's limit on the weight that carries later steps back."""


class EvaluationSettings(Section):
    interval: Count = 1000
    """The fewest env steps between evaluations."""
    episodes: Count = 10
    """Episodes in each evaluation, for each opponent."""
    confirm_episodes: Annotated[int, Field(ge=100)] = 100
    """Fresh episodes that confirm `target_return`, and the most that score the best weights."""
    envs: Count | None = None
    """The most envs that an evaluation holds open. Unset: `self_play.envs`."""
    simulations: Annotated[int, Field(ge=1, le=100_000)] | None = None
    """Simulations for each move in evaluation and `agent.act`. Unset: as in self-play."""
    temperature: NonNegative = 0.0
    """0 takes the best action, in evaluation and `agent.act`. 1 samples the policy."""
    opponents: tuple[str, ...] = ()
    """Whom to play, such as mcts:100 or your own `file.py:bot`. For one player, bots are baselines."""

    @field_validator("opponents")
    @classmethod
    def _in_lower_case(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(name if is_bot(name) else name.lower() for name in names)


class CheckpointSettings(Section):
    seconds: Annotated[float, Field(gt=0)] = 50
    """Seconds between checkpoints."""
    keep: Count = 3
    """How many of the latest checkpoints to keep, beside the best weights."""
    history: CountOrZero = 8
    """How many evaluated weights to keep, spread over the run, for comparisons and Elo."""


class ClusterSettings(Section):
    wait_seconds: NonNegative | None = None
    """How long to wait for a first core, or for GPUs. Unset: 600, or 0 for GPUs that cannot come."""
    reserve_cores: bool | None = None
    """Reserve a core for each actor, so that others keep off. Unset: in a job, or with an address."""
    hang_seconds: Positive = 60
    """An actor that is silent for this long, and for ten times its longest answer, is replaced."""
    max_restarts: CountOrZero = 10
    """An actor that fails again after this many quick restarts in a row ends the run."""


class Config(Section):
    algorithm: Literal["muzero", "stochastic-muzero", "alphazero", "impala", "ppo", "a2c", "a3c"] = "muzero"
    """The algorithm. For PettingZoo's envs the default is ppo."""
    num_actors: Annotated[int, Field(ge=0, le=10_000)] = 2
    """Self-play actors on Ray. 0 runs everything in one process, reproducibly."""
    num_learners: Annotated[int, Field(ge=1, le=1024)] = 1
    """Learners on Ray. They share each batch, and make the update that one learner would."""
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    """The seed of every random stream."""
    max_env_steps: Count | None = None
    """Stop after this many self-play steps in all, resumes included."""
    max_minutes: Positive | None = None
    """Stop after this many minutes in all, resumes included."""
    target_return: float | None = None
    """Stop once fresh episodes show, with 95% confidence, a mean return of at least this."""
    tags: tuple[str, ...] = ()
    """Words for the run's name."""
    time_zone: str = "UTC"
    """The zone of the time in the run's name, such as Europe/Paris."""
    accelerate: bool = True
    """Run the model and the loss by faster means where those give the same numbers. False: plain torch."""
    profile: bool = False
    """Measure where each role's time goes, and name the bottleneck at the end."""
    debug: bool = False
    """Log histograms of weights, gradients and actions to TensorBoard."""
    init_from: str | None = None
    """Start from this run's best weights, with its model or a larger one. With no `--env`, its settings."""
    dataset: str | None = None
    """Start from logged play: `FILE.npz` or `minari:ID`."""
    dataset_steps: Count | None = None
    """Steps for which the dataset stands in for the env, before that is played. Unset: as many as it has."""
    offline: bool = False
    """Learn from the dataset alone. `max_env_steps` then counts its steps. An env, if named, only scores."""
    record_gradients: bool = False
    """Actor-critic: save each update's policy gradients in the run's `gradients/`."""
    apply_gradients: bool = True
    """With `record_gradients`: false records them and leaves the weights as they are."""
    env: EnvSettings
    search: SearchSettings
    model: ModelSettings
    self_play: SelfPlaySettings
    replay: ReplaySettings
    learner: LearnerSettings
    actor_critic: ActorCriticSettings
    evaluation: EvaluationSettings
    checkpoint: CheckpointSettings
    cluster: ClusterSettings

    @field_validator("time_zone")
    @classmethod
    def _known_zone(cls, zone: str) -> str:
        try:
            return str(pytz.timezone(zone))  # in its own letter case
        except pytz.UnknownTimeZoneError:
            raise ValueError(f"unknown time zone.{suggest(zone, pytz.all_timezones)}") from None

    @model_validator(mode="after")
    def _no_conflicts(self) -> Self:
        for name, bounds in [
            ("env.observation_range", self.env.observation_range),
            ("search.value_bounds", self.search.value_bounds),
        ]:
            if bounds and bounds[0] >= bounds[1]:
                raise ValueError(f"{name} must be a low value and then a higher one, not {bounds}")
        if (self.offline or self.dataset_steps) and not self.dataset:
            raise ValueError("offline and dataset_steps need a dataset")
        temperatures = self.self_play.actor_temperatures
        if temperatures and len(temperatures) != self.self_play_workers:
            raise ValueError(
                f"self_play.actor_temperatures has {len(temperatures)} values, but num_actors is "
                f"{self.num_actors}: give one for each actor"
            )
        if self.searches and self.replay.warmup_steps > self.replay.capacity:
            raise ValueError(
                f"replay.warmup_steps ({self.replay.warmup_steps}) is more than replay.capacity "
                f"({self.replay.capacity})"
            )
        # Each env needs room for a move, a reset and the history behind them.
        needed = 4 * self.total_envs * (self.env.history + 1)
        if self.searches and self.replay.capacity < needed:
            raise ValueError(
                f"replay.capacity ({self.replay.capacity}) is too small for self_play.envs "
                f"({self.total_envs}): it needs at least {needed}"
            )
        return self

    @model_validator(mode="after")
    def _devices_agree(self) -> Self:
        learner = self.learner
        if self.num_learners > 1 and not self.num_actors:
            raise ValueError("num_learners over 1 needs Ray, so num_actors must be 1 or more")
        if self.num_learners > learner.batch_size:
            raise ValueError(f"num_learners ({self.num_learners}) is more than learner.batch_size")
        if learner.device == "cpu" and (learner.gpus or learner.device_ids or learner.backend == "nccl"):
            raise ValueError("learner.device is 'cpu', but another learner setting asks for a GPU")
        for name, share, ids, count in [
            ("learner", learner.gpus, learner.device_ids, self.num_learners),
            ("self_play", self.self_play.gpus, self.self_play.device_ids, self.self_play_workers),
        ]:
            if len(ids) not in (0, 1, count):
                raise ValueError(f"{name}.device_ids has {len(ids)} ids: give 1 or {count}")
            if share and (learner.device_ids or self.self_play.device_ids):
                raise ValueError(f"{name}.gpus cannot be mixed with device_ids: give shares, or give ids")
        return self

    @property
    def plug_ins(self) -> dict[str, tuple[str, ...]]:
        """The user's own code, the env aside, by the setting that names it."""
        named = {
            "model.torso": [self.model.torso],
            "model.dynamics": [self.model.dynamics],
            "learner.extra_losses": self.learner.extra_losses,
            "self_play.reward_bonus": [self.self_play.reward_bonus],
            "evaluation.opponents": list(filter(is_bot, self.evaluation.opponents)),
        }
        return {key: tuple(filter(None, names)) for key, names in named.items() if any(names)}

    @property
    def searches(self) -> bool:
        return self.algorithm not in ACTOR_CRITICS

    @property
    def step_budget(self) -> int | None:
        """Of logged steps and the env's together."""
        return self.max_env_steps and self.max_env_steps + (0 if self.offline else self.dataset_steps or 0)

    def logged_part(self, steps: int) -> int:
        """How many of a run's first `steps` are its dataset's."""
        return steps if self.offline else min(steps, self.dataset_steps or 0)

    @property
    def has_helper(self) -> bool:
        """Whether a learner on a CPU has a second thread for its fast paths. They give the same numbers."""
        is_alone = self.num_learners == self.learner.threads == 1
        return bool(self.num_actors) and self.searches and self.accelerate and is_alone

    @property
    def learner_threads(self) -> int:
        return self.learner.threads + self.has_helper

    @property
    def self_play_workers(self) -> int:
        return max(self.num_actors, 1)

    @property
    def total_envs(self) -> int:
        return max(self.self_play.envs, self.self_play_workers)

    @property
    def evaluation_envs(self) -> int:
        return self.evaluation.envs or self.self_play.envs

    @property
    def replay_shards(self) -> int:
        wanted = self.replay.shards or -(-self.self_play_workers // _ACTORS_FOR_A_SHARD)
        return min(wanted, self.self_play_workers) if self.searches else 1

    @property
    def shard_capacities(self) -> list[int]:
        """In proportion to their envs, so that all reach equally far back."""
        shards, actors = self.replay_shards, self.self_play_workers
        envs = (sum(map(self.envs_of, range(shard, actors, shards))) for shard in range(shards))
        return [self.replay.capacity * count // self.total_envs for count in envs]

    def shard_of(self, actor: int) -> int:
        return actor % self.replay_shards

    def envs_of(self, actor: int) -> int:
        return len(range(actor, self.total_envs, self.self_play_workers))
