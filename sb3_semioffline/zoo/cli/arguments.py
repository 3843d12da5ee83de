"""The command line's arguments."""

import argparse
import re
from collections.abc import Sequence
from typing import NoReturn

from sb3_semioffline import ENVS, __version__
from sb3_semioffline.zoo.registry import BUILT_IN

RUN_HELP = "a run folder, such as logs/scmdp_sac/Nasdaq-v0_1"
LATEST_HELP = "the latest prices; by default the run's source, read again"
RULES_HELP = "changes to the mandate, such as commission:0.002"
RUNS_HELP = "run folders, such as logs/scmdp_sac/Nasdaq-v0_1; several act as an ensemble"


class Parser(argparse.ArgumentParser):
    """Reports a mistake in one line, without the whole usage."""

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {message} (see {self.prog} --help)\n")


def count(text: str) -> int:
    """A positive whole number, also written as 1e5."""
    value = float(text)
    if not (value >= 1 and value.is_integer()):
        raise ValueError(text)
    return int(value)


def amount(text: str) -> float:
    """Money, also written as 2,500.50."""
    return float(text.replace(",", "") if re.fullmatch(r"-?\d{1,3}(,\d{3})+\.\d+", text) else text)


def add_agent(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--algo", metavar="ALGO", help=f"{', '.join(BUILT_IN)}, or one of your own")
    parser.add_argument("--env", choices=ENVS, metavar="ENV", help="%(choices)s")
    parser.add_argument("-f", "--log-folder", "--folder", dest="folder", default="logs", help="where runs are kept")


def add_pairs(parser: argparse.ArgumentParser, *flags: str, help: str) -> None:
    parser.add_argument(*flags, nargs="+", action="extend", default=[], metavar="NAME:VALUE", help=help)


def add_reading(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("reading price files")
    group.add_argument("--columns", nargs="+", metavar="FIELD=NAME", help="such as close=Zamkniecie")
    group.add_argument("--date-format", help="such as %%d/%%m/%%Y, where day and month cannot be told apart")
    group.add_argument("--decimal", choices=[".", ","], metavar="MARK", help="the decimal mark, '.' or ','")
    group.add_argument("--splits", help="adjust or keep what looks like a split; AAPL=adjust,GE=drop settles any doubt")
    group.add_argument("--returns", choices=["simple", "percent"], help="the file holds returns, in this unit")
    group.add_argument("--rows", nargs="+", metavar="COLUMN=TEXT", help="read only such rows, as in SERIES=EQ")
    group.add_argument("--bars", metavar="LENGTH", help="resample to such bars: 5min, 1h, 1D, 1W, 1M")
    group.add_argument("--timezone", metavar="ZONE", help="the clock of the times, such as America/New_York")
    group.add_argument("--stamps", choices=["start", "end"], help="which end of its bar a time is; by default start")
    group.add_argument("--signals", nargs="+", metavar="PATH", help="tables of features by date, or date and ticker")
    group.add_argument("--lag", metavar="LENGTH", help="how long after its date a signal is known, such as 45D")
    group.add_argument("--refresh", action="store_true", help="fetch cached Yahoo prices anew")


def add_market(parser: argparse.ArgumentParser, data_help: str, several_runs: bool = True) -> None:
    if several_runs:
        parser.add_argument("runs", nargs="+", metavar="RUN", help=RUNS_HELP)
    else:
        parser.add_argument("run", metavar="RUN", help=RUN_HELP)
    parser.add_argument("--data", metavar="PATH", help=data_help)
    parser.add_argument("--tickers", nargs="+", help="trade these, or 'all' in the data, and not the run's own")
    add_reading(parser)


def make_parser() -> Parser:
    parser = Parser(prog="sb3-semioffline", description="Reinforcement learning for portfolios.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, text: str) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=text, description=text)
        if name != "data":
            packages = "modules to import first: those with your own algorithms, wrappers or networks"
            added.add_argument("--gym-packages", nargs="+", default=[], metavar="MODULE", help=packages)
        return added

    train = command("train", "Train an agent into a new run folder.")
    add_agent(train)
    train.add_argument("--seed", type=int, help="by default one is drawn, and recorded")
    train.add_argument("-n", "--n-timesteps", type=count, metavar="STEPS", help="the run's steps in all")
    train.add_argument("--device", default="cpu", help="cpu (the default) or cuda")
    train.add_argument("--preset", choices=["default", "paper"], help="our best settings, or the paper as written")
    train.add_argument("-conf", "--conf-file", metavar="FILE", help="YAML to lay over zoo_configs/<algo>.yml")
    add_pairs(train, "--env-kwargs", help="env settings, such as commission:0.002")
    add_pairs(train, "-params", "--hyperparams", help="such as learning_rate:3e-4 policy_kwargs.width:32")
    train.add_argument("-tb", "--tensorboard-log", metavar="DIR", help="also log to TensorBoard")
    train.add_argument(
        "--data", nargs="+", metavar="PATH", help="a price file or a folder; several are further markets"
    )
    train.add_argument("--init", metavar="RUN|none", help="start from this run, or from nothing; by default the prior")
    train.add_argument("--test-start", metavar="DATE", help="the test's first day, or none; by default the last 20%%")
    train.add_argument("--resume", metavar="RUN", help="continue a run from its last checkpoint")
    train.add_argument("-P", "--progress", action="store_true", help=argparse.SUPPRESS)  # rl-zoo's; always on
    add_reading(train)

    enjoy = command("enjoy", "Watch an agent play Flappy Bird, or replay a market's test span.")
    add_agent(enjoy)
    enjoy.set_defaults(algo="dqn", env="FlappyBird-v0")
    enjoy.add_argument("--exp-id", type=int, default=0, metavar="N", help="the run's number; by default the latest")
    enjoy.add_argument("--seed", type=int, default=0, help="the first course")
    enjoy.add_argument("--no-render", action="store_true", help="only print the results")
    enjoy.add_argument("--n-episodes", type=count, default=1, metavar="N")
    enjoy.add_argument("--max-pipes", type=count, metavar="N", help="end an episode at this score")
    enjoy.add_argument("--record", metavar="OUT.gif", help="write a GIF; needs no display")
    enjoy.add_argument("--json", action="store_true", help="print the results as JSON")
    enjoy.add_argument("--human", action="store_true", help="play yourself, with the space bar")
    add_pairs(enjoy, "--env-kwargs", help="changes to the run's env, such as difficulty:easy")

    backtest = command("backtest", "Judge an agent against its benchmark and the classical portfolios.")
    add_market(backtest, "prices to use in place of those stored with the run")
    backtest.add_argument("--start", metavar="DATE", help="the first decision day; by default the test's")
    backtest.add_argument("--end", metavar="DATE", help="the last day")
    backtest.add_argument("--out", metavar="DIR", help="by default RUN/backtest")
    add_pairs(backtest, "--env-kwargs", help=RULES_HELP)
    backtest.add_argument("--baselines", nargs="+", metavar="NAME", help="those to run beside the benchmark, or none")

    orders = command("orders", "List the orders for the next fill. Nothing is placed.")
    add_market(orders, LATEST_HELP)
    orders.add_argument("--holdings", required=True, metavar="FILE", help="ticker,shares, or a broker's export")
    orders.add_argument("--cash", type=amount, metavar="AMOUNT", help="where the holdings have no row for cash")
    orders.add_argument("--as-of", metavar="DATE", help="decide at the last close by then; by default the latest")
    orders.add_argument("--now", action="store_true", help="decide even if the schedule has no decision due")
    orders.add_argument("--out", metavar="FILE", help="also write them as CSV")

    update = command("update", "Make a new run that starts from an old one, and has learned from newer days too.")
    add_market(update, LATEST_HELP, several_runs=False)
    update.add_argument("--as-of", metavar="DATE", help="use no later day")
    update.add_argument("--window", type=count, metavar="BARS", help="learn from so many; by default from all")
    update.add_argument("--seed", type=int, help="by default the old run's")
    update.add_argument("-n", "--n-timesteps", type=count, metavar="STEPS", help="by default the old run's")
    update.add_argument("-f", "--log-folder", "--folder", dest="folder", help="by default that of the old run")
    update.add_argument("--device", default="cpu", help="cpu (the default) or cuda")
    add_pairs(update, "--env-kwargs", help=RULES_HELP)

    compare = command("compare", "Give one table of several runs, over the days that none of them has seen.")
    compare.add_argument("runs", nargs="+", metavar="RUN", help="run folders, or folders that hold runs")
    compare.add_argument("--data", metavar="PATH", help="prices to use in place of those stored with the runs")
    compare.add_argument("--start", metavar="DATE", help="the first day; by default the first that no run has seen")
    compare.add_argument("--end", metavar="DATE", help="the last day")
    compare.add_argument("--out", metavar="FILE", help="also write the table as CSV")
    add_pairs(compare, "--env-kwargs", help=RULES_HELP)
    add_reading(compare)

    explain = command("explain", "Say why an agent holds what it holds, and where its gain came from.")
    add_market(explain, LATEST_HELP, several_runs=False)
    explain.add_argument("--as-of", metavar="DATE", help="the day to explain; by default the latest")
    explain.add_argument("--start", metavar="DATE", help="the first day of the gain; by default the first unseen one")
    add_pairs(explain, "--groups", help="such as tech:AAPL,MSFT; by default the mandate's")
    explain.add_argument("--out", metavar="DIR", help="also write the whole tables as CSV")

    export = command("export", "Write a portfolio agent as ONNX: observation in, target weights out.")
    export.add_argument("run", metavar="RUN", help=RUN_HELP)
    export.add_argument("--out", metavar="FILE", help="by default RUN/policy.onnx")

    data = command("data", "Check and describe a price file, or an env's market.")
    data.add_argument("source", metavar="PATH|ENV")
    data.add_argument("--out", metavar="clean.csv", help="write the adjusted prices")
    add_reading(data)

    audit = command("audit", "Check a run for look-ahead, and reconcile its fills with its wealth.")
    audit.add_argument("run", metavar="RUN")

    sweep = command("sweep", "Run algorithms x markets x seeds x folds, and searches.")
    sweep.add_argument("spec", metavar="SPEC.yml")
    where = sweep.add_mutually_exclusive_group()
    where.add_argument("--jobs", type=count, metavar="N", help="local processes; by default one a core")
    where.add_argument("--scheduler", metavar="ADDRESS", help="a Dask scheduler on a network that you trust")
    sweep.add_argument("--out", metavar="DIR", help="by default sweeps/<SPEC>")
    return parser


def parse_arguments(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = make_parser()
    args = parser.parse_args(argv)
    if args.command == "train" and not args.resume and not (args.algo and args.env):
        parser.error(f"train needs --algo ({', '.join(BUILT_IN)}) and --env ({', '.join(ENVS)})")
    return args
