"""What each command does with its arguments. Each imports only what it needs."""

import json
import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

from sb3_semioffline import MARKET_ENVS
from sb3_semioffline.errors import UserError
from sb3_semioffline.zoo.values import parse_pairs


def reading(args: Namespace) -> dict[str, Any]:
    """The options for reading price files that were given."""
    columns = [pair.partition("=") for pair in args.columns or []]
    if not all(name for _, _, name in columns):
        raise UserError("--columns takes FIELD=NAME pairs, such as close=Zamkniecie")
    options = {
        "columns": {field: name for field, _, name in columns},
        "date_format": args.date_format,
        "decimal": args.decimal,
        "splits": args.splits,
        "refresh": args.refresh,
    }
    return {name: value for name, value in options.items() if value}


def train(args: Namespace) -> None:
    market = {name: value for name in ("data", "test_start") if (value := getattr(args, name))} | reading(args)
    env_kwargs, hyperparams = parse_pairs(args.env_kwargs) | market, parse_pairs(args.hyperparams)
    from sb3_semioffline.zoo import training

    options = {"device": args.device, "tensorboard_log": args.tensorboard_log, "verbose": True}
    given = {name: value for name in ("seed", "preset", "conf_file") if (value := getattr(args, name)) is not None}
    if args.resume:
        from sb3_semioffline.zoo.runs import Run

        config = Run(args.resume).config
        given |= {name: value for name in ("algo", "env") if (value := getattr(args, name))}
        changed = [name for name, value in given.items() if value != getattr(config, name, None)]
        changed += [name for name, value in hyperparams.items() if value != config.hyperparams.get(name)]
        changed += [
            name
            for name, value in env_kwargs.items()
            if (str(Path(value).resolve()) if name == "data" else value) != config.env_kwargs.get(name)
        ]
        if changed:
            raise UserError(f"a resumed run keeps its settings, so leave out {', '.join(changed)}; only -n can change")
        run = training.resume(args.resume, args.n_timesteps, **options)
    else:
        given |= {"n_timesteps": args.n_timesteps, "env_kwargs": env_kwargs, "hyperparams": hyperparams}
        run = training.train(args.algo, args.env, folder=args.folder, **options, **given)
    print(training.conclude(run))


def enjoy(args: Namespace) -> None:
    from sb3_semioffline.zoo.runs import find_run

    changes, render = parse_pairs(args.env_kwargs), not args.no_render
    if args.human and args.env in MARKET_ENVS:
        raise UserError("--human is for FlappyBird-v0")
    run, label = (None, "you") if args.human else find_run(args.folder, args.algo, args.env, args.exp_id)
    print(f"Playing: {label}", file=sys.stderr)
    if run is not None and args.env in MARKET_ENVS:
        from sb3_semioffline.zoo.replay import replay

        returns = replay(run, changes, label=label, render=render, record=args.record)
        text = "{start} to {end}, {terms}: the agent made {agent:+.1%}, and buy-and-hold {buy_and_hold:+.1%}"
        print(json.dumps(returns) if args.json else text.format(**returns))
        return
    from sb3_semioffline.zoo.play import play

    options = {name: getattr(args, name) for name in ("seed", "n_episodes", "max_pipes", "record", "human")}
    model, env_kwargs = (run.model(), run.env_kwargs()) if run else (None, {})
    scores = play(model, env_kwargs | changes, label=label, render=render, **options)
    mean = sum(scores) / max(len(scores), 1)
    print(json.dumps({"scores": scores}) if args.json else f"Pipes passed: {scores}, mean {mean:.1f}")


def backtest(args: Namespace) -> None:
    from sb3_semioffline.zoo.use import backtest_runs, default_output

    options = {name: getattr(args, name) for name in ("data", "tickers", "start", "end")}
    result = backtest_runs(args.runs, rules=parse_pairs(args.env_kwargs), **options, **reading(args))
    out = args.out or default_output(args.runs)
    result.save(out)
    print(result)


def orders(args: Namespace) -> None:
    from sb3_semioffline.zoo.team import open_runs
    from sb3_semioffline.zoo.use import orders_for

    options = {name: getattr(args, name) for name in ("data", "tickers", "as_of")}
    result = orders_for(args.runs, args.holdings, **options, **reading(args))
    if args.out:
        inputs = [args.holdings, args.data, *(run.config.env_kwargs["data"] for run in open_runs(args.runs))]
        if Path(args.out).resolve() in {Path(path).resolve() for path in inputs if isinstance(path, str)}:
            raise UserError(f"--out {args.out} would overwrite an input")
        result.save(args.out)
    print(result)


def data(args: Namespace) -> None:
    from sb3_semioffline.zoo.data import run

    run(args.source, args.out, **reading(args))


def audit(args: Namespace) -> int:
    from sb3_semioffline.zoo.use import audit_run

    checks = audit_run(args.run)
    for check in checks:
        print(f"{'pass' if check.passed else 'FAIL'}  {check.text}")
    return int(not all(check.passed for check in checks))


def sweep(args: Namespace) -> int:
    from sb3_semioffline.zoo.sweep.runner import run_sweep

    return int(bool(run_sweep(args.spec, args.out, args.jobs, args.scheduler).failures))
