"""What --help says."""

# Each command's summary, its description, and examples.
COMMANDS = {
    "train": (
        "train an agent",
        "Train an agent until a budget is spent or the target is reached. Settings follow from the env, so "
        "--env alone will do. Ctrl-C saves the run.",
        "train --env cartpole",
        "train --env my_env.py:MyEnv --max-minutes 10 --run-dir runs/mine",
        "train --dataset log.npz --offline",
        "train --resume runs/mine --max-minutes 20",
    ),
    "sweep": (
        "train a grid of settings and seeds",
        "Train each combination of some settings with each seed, and rank them. Other options apply to every "
        "run. The same command again goes on where it stopped.",
        "sweep --env cartpole --grid search.simulations 8 25 --seeds 0 1 2",
    ),
    "check-env": (
        "check that an env can be learned",
        "Play an env at random, report any fault in it, and show what training would infer about it.",
        "check-env my_env.py:MyEnv",
    ),
    "presets": (
        "list the presets, and what to expect of each",
        "List the names that --env takes as short for an env, its target and its budget.",
        "presets",
    ),
    "evaluate": (
        "score a run on fresh episodes",
        "Score a run on fresh episodes, with a 95% interval. Several values for an option, with commas "
        "between, give a table of every combination.",
        "evaluate runs/mine --episodes 200",
        "evaluate runs/mine --simulations 4,16,64",
        "evaluate runs/mine --record mine/trained-v0",
    ),
    "play": (
        "play a game against an agent, or watch it",
        "Play a board game against a run's agent in the terminal. In any other env, watch it play.",
        "play runs/connect4 --seat second",
        "play runs/lander --out lander.gif",
    ),
    "export": (
        "write a run's agent for serving",
        "Write an agent that muzero.load opens with its search, with no env, torch or Ray. Its networks are "
        "also written as ONNX files, for other languages.",
        "export runs/mine --out exported",
    ),
    "report": (
        "write report.html for one run or several",
        "Write one page with curves, intervals across seeds, known troubles and an episode. Its tables and "
        "figures also go into a folder beside it, as CSV and SVG.",
        "report runs/mine",
        "report runs/a0 runs/a1 runs/b0 runs/b1 --labels old old new new",
    ),
    "trust": (
        "sign runs as your own, so that their code needs no --trust",
        "A run may name code, such as its env's file, which is imported only for your own runs. This signs "
        "others as yours.",
        "trust runs/from-a-colleague",
    ),
}

# The settings that most runs need, each with its value's name and its help.
MAIN_SETTINGS = {
    "max_minutes": ("M", "stop after this long"),
    "max_env_steps": ("N", "or after this many steps (default: 2,000,000, or the preset's)"),
    "target_return": ("R", "or once this mean return is confirmed (default: the env's own, if any)"),
    "algorithm": ("NAME", "muzero (default), stochastic-muzero, alphazero, ppo, impala, a2c or a3c"),
    "num_actors": ("N", "self-play actors on Ray; 0 is one process, reproducibly (default: by the cores)"),
    "search.simulations": ("N", "simulations for each move in self-play (default: 16)"),
    "seed": ("N", "default: 0"),
    "dataset": ("LOG", "start from logged play: FILE.npz or minari:ID"),
    "offline": (None, "learn from the dataset alone, with no need for an env"),
}
