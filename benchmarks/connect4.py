"""How often an agent's move throws away a win or a draw in Connect Four.

python benchmarks/connect4.py score RUN_DIR... [--positions FILE]
python benchmarks/connect4.py ablate [--variants NAME...] [--parallel 2]     # run it again to go on

Without `--positions`, the bitbully solver labels positions from random games: pip install bitbully. As in
Pascal Pons's test sets, they are classed by the moves made so far and by the moves left under perfect play.
A file of your own has the columns set, moves and right_moves, with the board's columns as digits from 1.
"""

import argparse
import csv
import json
import random
import shlex
import statistics
import subprocess
import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import muzero
from muzero.monitoring.console import print_table
from muzero.records import Line

LAUNCH = Path(__file__).parents[1] / "launch.py"
SETS = ["beginning-easy", "middle-easy", "end-easy", "beginning-medium", "middle-medium", "beginning-hard"]
EACH = 400
VARIANTS = {
    "defaults": "",
    "no board policy": "--model.action-layout none",
    "no proofs": "--search.proofs false",
    "no reuse": "--search.reuse false",
    "no openings": "--self-play.opening-moves 0",
    "no averaging": "--learner.averaging 0",
    "shorter returns": "--learner.td-lambda 0.7",
}


def labelled_positions() -> list[dict[str, str]]:
    import bitbully

    solver, rng, found = bitbully.BitBully(), random.Random(0), defaultdict(dict)
    while wanted := [name for name in SETS if len(found[name]) < EACH]:
        stage = rng.choice(wanted).partition("-")[0]
        board, moves = bitbully.Board(), []
        for _ in range(rng.randint(*{"beginning": (1, 14), "middle": (15, 28), "end": (29, 40)}[stage])):
            if board.can_win_next() or not (safe := board.legal_moves(non_losing=True)):
                break
            moves.append(rng.choice(safe))
            board.play(moves[-1])
        else:
            left = solver.score_to_moves_left(score := solver.mtdf(board), board)
            name = f"{stage}-{'easy' if left < 14 else 'medium' if left < 28 else 'hard'}"
            if name in wanted:
                scores, text = solver.score_all_moves(board), "".join(str(move + 1) for move in moves)
                right = [
                    move + 1
                    for move, each in scores.items()
                    if (each > 0, each < 0) == (score > 0, score < 0)
                ]
                found[name][board.uid()] = {
                    "set": name,
                    "moves": text,
                    "right_moves": "".join(map(str, right)),
                }
    return [row for name in SETS for row in found[name].values()]


def read_positions(file: Path | None, folder: Path) -> list[dict[str, str]]:
    path = file or folder / "positions.csv"
    if not (file or path.exists()):
        rows = labelled_positions()
        folder.mkdir(parents=True, exist_ok=True)
        with path.open("w", newline="") as out:
            csv.writer(out).writerows([rows[0], *(row.values() for row in rows)])
    with path.open(encoding="utf-8-sig", newline="") as lines:
        return list(csv.DictReader(lines))


def errors(run_dir: Path, positions: list[dict[str, str]], simulations: int) -> dict[str, float]:
    """Percentages, by set."""
    agent, wrong = muzero.load(run_dir, simulations=simulations), defaultdict(list)
    states = [agent.env.follow(Line(0, [int(digit) - 1 for digit in row["moves"]])) for row in positions]
    for row, action in zip(positions, agent.policy.decide(agent.env.positions(states)).action):
        wrong[row["set"]].append(100 * (str(action + 1) not in row["right_moves"]))
    means = {name: statistics.fmean(each) for name, each in wrong.items()}
    return means | {"mean": statistics.fmean(means.values())}


def ablated(
    name: str, seed: int, options: argparse.Namespace, positions: list[dict[str, str]]
) -> dict[str, float]:
    run_dir = options.folder / f"{name.replace(' ', '-')}-{seed}"
    if not (result := run_dir / "errors.json").exists():
        arguments = f"--env openspiel:connect_four --algorithm alphazero --num-actors 0 --seed {seed}"
        arguments += (
            f" --max-env-steps {options.steps} --evaluation.interval {options.steps} {VARIANTS[name]}"
        )
        command = [sys.executable, LAUNCH, *shlex.split(arguments), "--run-dir", run_dir, "--resume"]
        subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
        seconds = json.loads((run_dir / "summary.json").read_text())["wall_seconds"]
        found = {count: errors(run_dir, positions, count)["mean"] for count in (1, options.simulations)}
        result.write_text(
            json.dumps({"seconds": seconds, "policy": found[1], "search": found[options.simulations]})
        )
    return json.loads(result.read_text())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("command", choices=["score", "ablate"])
    parser.add_argument("runs", nargs="*", type=Path)
    parser.add_argument("--positions", type=Path)
    parser.add_argument("--simulations", type=int, default=600)
    parser.add_argument("--folder", type=Path, default=Path("runs/connect4-benchmark"))
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=list(VARIANTS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--steps", type=int, default=250_000)
    parser.add_argument("--parallel", type=int, default=1)
    options = parser.parse_args()
    positions = read_positions(options.positions, options.folder)
    if options.command == "score":
        rows = [{"run": run, **errors(run, positions, options.simulations)} for run in options.runs]
    else:
        jobs = [(name, seed) for seed in options.seeds for name in options.variants]
        with ThreadPoolExecutor(options.parallel) as pool:
            results = pool.map(lambda job: ablated(*job, options, positions), jobs)
            rows = [{"variant": name, "seed": seed, **result} for (name, seed), result in zip(jobs, results)]
    print_table(list(rows[0]), [list(row.values()) for row in rows])


if __name__ == "__main__":
    main()
