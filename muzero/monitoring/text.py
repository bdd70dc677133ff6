"""Scores, plans and times in words."""

from collections.abc import Mapping, Sequence
from typing import Any

from muzero.config import Config
from muzero.records import Score, Scores


def describe(score: Score, opponent: str = "") -> str:
    text = f"mean return {number(score.mean_return)}"
    if score.low is not None and score.high is not None and score.worst_case is None:
        text += f" (95% interval {number(score.low)} to {number(score.high)})"
    if score.wins is None:
        text += f" over {score.episodes} episode{'s' * (score.episodes != 1)}"
        text += f", of which {score.cut} were cut before their end" * bool(score.cut)
        text += _beside(score.as_dict())
    else:
        text = f"{score.wins} won, {score.draws} drawn, {score.losses} lost against {opponent}, {text}"
        text += f"; {score.cut} games were cut before their end, and count as draws" * bool(score.cut)
    return text + f"; the env failed {score.errors} times, and was started again" * bool(score.errors)


def _beside(score: Mapping[str, Any]) -> str:
    text, cuts = "", score.get("baselines_cut") or {}
    for name, mean in (score.get("baselines") or {}).items():
        text += f"; {name} got {number(mean)} on the same seeds"
        text += f", with {cuts[name]:,} episodes cut before their end" if name in cuts else ""
    return text


def describe_rating(elo: float, low: float, high: float) -> str:
    return f"Elo {elo:z,.0f} (95% interval {low:z,.0f} to {high:z,.0f})"


def describe_best(summary: Mapping[str, Any]) -> str:
    """The best return of a summary.json, with all that qualifies it."""
    if summary.get("best_return") is None:
        return f"none ({summary.get('why_no_score') or 'none was recorded'})"
    if "best_interval" not in summary:  # as an earlier run format has it
        return "none (its only score also chose its weights; `muzero evaluate` gives a true one)"
    text, scores = number(summary["best_return"]), summary["best_scores"].values()
    if interval := summary["best_interval"]:
        text += f" (95% interval {number(interval[0])} to {number(interval[1])})"
    text += f" over {sum(score['episodes'] for score in scores):,} fresh episodes"
    cut = sum(score["cut"] for score in scores)
    are_games = any(score["wins"] is not None for score in scores)
    text += f", of which {cut:,} were cut before their end{' and count as draws' * are_games}" * bool(cut)
    return text + "".join(map(_beside, scores))


def describe_plan(config: Config) -> str:
    def counted(number: int, noun: str) -> str:
        return f"{number:,} {noun}{'s' * (number != 1)}"

    play = counted(config.total_envs, "env")
    play += f" on {counted(config.num_actors, 'actor')}" if config.num_actors else ""
    play += f", with {counted(config.search.simulations, 'simulation')} a move" if config.searches else ""
    parts = [
        play,
        f"{counted(config.num_learners, 'learner')} with {counted(config.learner_threads, 'thread')}",
    ]
    if config.searches:
        parts[1] += (
            f", and a batch of {config.learner.batch_size:,} every {config.learner.steps_per_update:g} steps"
        )
        parts.append(f"replay in {counted(config.replay_shards, 'shard')}")
    return f"Plan: {'; '.join(parts)}."


def describe_inferred(lines: Sequence[str]) -> str:
    return "\n  ".join(["Inferred, with the option that overrides each:", *lines])


def describe_all(scores: Scores) -> str:
    return "; ".join(describe(score, opponent) for opponent, score in scores.items())


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def clock(seconds: float) -> str:
    minutes, seconds = divmod(int(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02d}:{seconds:02d}"
