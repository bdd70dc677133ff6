"""Known troubles, as the metrics show them, in plain words."""

import math
import statistics

from muzero.ops.actions import choice_counts
from muzero.records import EnvSpec
from muzero.report.runs import Run
from muzero.runs.checkpoints import Saved

_SETTLED_UPDATES = 300  # before this, every model is poor


def diagnose(run: Run, spec: EnvSpec | None, saved: Saved | None = None) -> list[str]:
    """`saved` is a checkpoint whose replay may be read."""

    def lately(metric: str) -> float:
        """The median over the last quarter; NaN, for which no comparison holds, if there is none."""
        values = run.series(metric)[1].tolist()
        return statistics.median(values[-(len(values) // 4 + 1) :]) if values else math.nan

    config, summary = run.config, run.summary
    settled = max((line["training_steps"] for line in run.lines), default=0) >= _SETTLED_UPDATES
    unsolved = settled and summary.get("status") != "solved"
    scores = run.series("evaluation/elo")[1].tolist() or run.series("evaluation/mean_return")[1].tolist()
    half = len(scores) // 2
    entropy, lag, busy = map(lately, ["self_play/policy_entropy", "self_play/policy_lag", "learner/busy"])
    exploring = "self_play.random_moves" if config.searches else "actor_critic.entropy_weight"
    found = [
        (summary.get("status") == "failed", f"The run failed: {summary.get('error')}"),
        (summary.get("restarts"), f"Failed actors were replaced {summary.get('restarts')} times."),
        (
            summary.get("env_errors"),
            f"The env failed {summary.get('env_errors')} times, each cutting an episode.",
        ),
        (
            lately("evaluation/cut") > 0 and not config.env.max_episode_steps,
            "Evaluation episodes do not end, so their returns are of the first steps only. Set "
            "env.max_episode_steps to choose how many.",
        ),
        (
            unsolved and spec and entropy < _collapsed_entropy(spec, config.model.min_std),
            f"The policy has collapsed: its entropy is {entropy:.3f} nats, so it tries almost nothing new. "
            f"Unless it already plays well, raise {exploring}.",
        ),
        (
            config.num_actors and busy < 0.5 and lately("self_play/busy") > 0.7,
            f"The learner is starved: it works {busy:.0%} of the time, and waits for self-play otherwise. "
            "Add actors if there are cores for them.",
        ),
        (
            settled
            and any(lately(f"learner/{name}_loss") > 0.5 for name in ("consistency", "decoder", "turn")),
            "The model is inaccurate: what it predicts a few steps ahead is far from what happens. Enlarge "
            "it, or try --algorithm stochastic-muzero if the cause is chance.",
        ),
        (
            unsolved and saved and _seems_to_need_memory(saved),
            "The env seems to need memory: earlier observations predict what happens far better than the "
            "latest one alone. Try --model.core gru.",
        ),
        (lag > 200, f"Actors play with weights {lag:.0f} updates old. Shorten self_play.segment_steps."),
        (
            unsolved and lately("learner/gradient_norm") > 10 * config.learner.max_gradient_norm,
            "Gradients are over ten times the size they are clipped to. Lower learner.learning_rate.",
        ),
        (
            unsolved and half >= 3 and max(scores[half:]) <= max(scores[:half]),
            "Learning has stalled: no evaluation in the second half beat the first half's best. Unless that "
            "is the most that can be scored, try a larger model or another learning rate.",
        ),
    ]
    return [text for is_so, text in found if is_so]


def _seems_to_need_memory(saved: Saved) -> bool:
    from muzero.report.hidden_state import past_predicts_better

    could_have_core = saved.spec.num_players == 1 and saved.config.algorithm != "alphazero"
    return (
        could_have_core
        and not saved.config.model.core
        and past_predicts_better(saved.without_damaged_replay())
    )


def _collapsed_entropy(spec: EnvSpec, min_std: float) -> float:
    if spec.controls:  # within a tenth of the narrowest that the policy can be
        return len(spec.controls) * math.log(1.1 * min_std * math.sqrt(2 * math.pi * math.e))
    return 0.02 * math.log(math.prod(choice_counts(spec)))
