"""What each command does with its arguments. Each imports only what it needs, so that it starts quickly."""

import json
import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

from sb3_semioffline import MARKET_ENVS
from sb3_semioffline.errors import UserError
from sb3_semioffline.zoo.parsing import parse_pairs

SUCCESS = 0
FAILURE = 1


def run_command(args: Namespace) -> int:
    for module in getattr(args, "gym_packages", []):
        from sb3_semioffline.zoo.parts import import_package

        import_package(module)
    commands = (train, enjoy, backtest, orders, update, compare, explain, export, data, audit, sweep)
    return next(command for command in commands if command.__name__ == args.command)(args)


def given(args: Namespace, *names: str) -> dict[str, Any]:
    """Those of the named arguments that the user gave."""
    return {name: getattr(args, name) for name in names if getattr(args, name) is not None}


def reading(args: Namespace) -> dict[str, Any]:
    """The options for reading price files that were given."""
    options = given(args, "date_format", "decimal", "splits", "returns", "bars", "timezone", "stamps", "signals", "lag")
    if args.refresh:
        options["refresh"] = True
    for name, form in (("columns", "FIELD=NAME pairs, such as close=Zamkniecie"), ("rows", "pairs such as SERIES=EQ")):
        if pairs := getattr(args, name):
            if not all(pair.partition("=")[2] for pair in pairs):
                raise UserError(f"--{name} takes {form}")
            options[name] = dict(pair.split("=", 1) for pair in pairs)
    return options


def train(args: Namespace) -> int:
    env_kwargs = parse_pairs(args.env_kwargs) | given(args, "data", "test_start") | reading(args)
    hyperparams = parse_pairs(args.hyperparams)
    from sb3_semioffline.zoo import training

    options = {"device": args.device, "tensorboard_log": args.tensorboard_log, "verbose": True}
    if args.resume:
        _refuse_changes(args, env_kwargs, hyperparams)
        run = training.resume(args.resume, args.n_timesteps, **options)
    else:
        options |= given(args, "seed", "preset", "conf_file", "n_timesteps", "folder", "init")
        run = training.train(args.algo, args.env, env_kwargs=env_kwargs, hyperparams=hyperparams, **options)
    print(training.conclude(run))
    return SUCCESS


def _refuse_changes(args: Namespace, env_kwargs: dict[str, Any], hyperparams: dict[str, Any]) -> None:
    """The command that started a run can be repeated with ``--resume``, but no setting can differ."""
    from sb3_semioffline.zoo.config import NO_INIT
    from sb3_semioffline.zoo.markets import recorded, split_markets
    from sb3_semioffline.zoo.runs import Run

    config = Run(args.resume).config
    env_kwargs, others = split_markets(env_kwargs)
    run_settings = given(args, "algo", "env", "seed", "preset", "conf_file", "init")
    if args.init not in (None, NO_INIT):
        run_settings["init"] = str(Path(args.init).resolve())
    if "data" in env_kwargs:
        run_settings["other_markets"] = [recorded(changes) for changes in others]
    env_kwargs = recorded(env_kwargs)
    groups = [
        (run_settings, dict(config)),
        (hyperparams, config.hyperparams),
        (env_kwargs, config.env_kwargs),
    ]
    changed = [name for settings, stored in groups for name, value in settings.items() if value != stored.get(name)]
    if changed:
        raise UserError(f"a resumed run keeps its settings, so leave out {', '.join(changed)}; only -n can change")


def enjoy(args: Namespace) -> int:
    if args.env in MARKET_ENVS:
        _replay_market(args)
    else:
        _play_game(args)
    return SUCCESS


def _replay_market(args: Namespace) -> None:
    from sb3_semioffline.zoo.inference.market_replay import replay
    from sb3_semioffline.zoo.runs import find_run

    if args.human or args.max_pipes:
        raise UserError("--human and --max-pipes are for FlappyBird-v0")
    run, label = find_run(args.folder, args.algo, args.env, args.exp_id)
    print(f"Playing: {label}", file=sys.stderr)
    result = replay(run, parse_pairs(args.env_kwargs), label=label, render=not args.no_render, record=args.record)
    if args.json:
        print(json.dumps(result._asdict()))
    else:
        print(
            f"{result.start} to {result.end}, {result.terms}: the agent made {result.agent:+.1%}, "
            f"and buy-and-hold {result.buy_and_hold:+.1%}"
        )


def _play_game(args: Namespace) -> None:
    from sb3_semioffline.zoo.play import play
    from sb3_semioffline.zoo.runs import find_run

    options = given(args, "seed", "n_episodes", "max_pipes", "record", "human")
    env_kwargs = parse_pairs(args.env_kwargs)
    model = None
    label = "you"
    if not args.human:
        run, label = find_run(args.folder, args.algo, args.env, args.exp_id)
        if run.acting_wrappers:
            names = ", ".join(name for wrapper in run.acting_wrappers for name in wrapper)
            raise UserError(f"enjoy cannot play the game through {names}; step Run.acting_env() with Run.model()")
        model = run.model()
        env_kwargs = run.env_kwargs() | env_kwargs
        options["frame_stack"] = run.config.frame_stack
    print(f"Playing: {label}", file=sys.stderr)
    scores = play(model, env_kwargs, label=label, render=not args.no_render, **options)
    mean = sum(scores) / max(len(scores), 1)
    print(json.dumps({"scores": scores}) if args.json else f"Pipes passed: {scores}, mean {mean:.1f}")


def backtest(args: Namespace) -> int:
    from sb3_semioffline.evaluation.display import format_figures
    from sb3_semioffline.zoo.inference.run_backtests import backtest_runs

    options = given(args, "data", "tickers", "start", "end", "baselines") | reading(args)
    result = backtest_runs(args.runs, rules=parse_pairs(args.env_kwargs), **options)
    out = args.out or Path(args.runs[0], "backtest" if len(args.runs) == 1 else "backtest_ensemble")
    result.save(out, progress_bar=True)
    details = ["Turnover is a bar's purchases and sales, as a share of wealth."]
    if result.windows_differ:
        details += ["", "Means over ten 250-day windows:", format_figures(result.windows).to_string()]
    print(f"Wrote the CSV files, metrics.json and report.html to {out}\n")
    print(result.describe(details))
    return SUCCESS


def orders(args: Namespace) -> int:
    from sb3_semioffline.zoo.inference.run_orders import orders_for

    result = orders_for(
        args.runs, args.holdings, **given(args, "data", "tickers", "as_of", "cash", "now"), **reading(args)
    )
    if args.out:
        result.save(args.out)
    print(result)
    return SUCCESS


def update(args: Namespace) -> int:
    from sb3_semioffline.zoo.training import conclude
    from sb3_semioffline.zoo.updating.update import update_run

    options = given(args, "data", "tickers", "as_of", "window", "seed", "n_timesteps", "folder", "device")
    result = update_run(args.run, rules=parse_pairs(args.env_kwargs), verbose=True, **options, **reading(args))
    print(f"\n{result}\n\n{conclude(result.run)}")
    return SUCCESS


def compare(args: Namespace) -> int:
    from sb3_semioffline.zoo.inference.run_comparison import compare_runs, describe_comparison

    options = given(args, "data", "start", "end", "out") | reading(args)
    print(describe_comparison(compare_runs(args.runs, rules=parse_pairs(args.env_kwargs), **options)))
    return SUCCESS


def explain(args: Namespace) -> int:
    from sb3_semioffline.zoo.inference.run_explain import explain_run

    options = given(args, "data", "tickers", "as_of", "start") | reading(args)
    result = explain_run(args.run, groups=parse_pairs(args.groups), **options)
    if args.out:
        result.save(args.out)
    print(result)
    return SUCCESS


def export(args: Namespace) -> int:
    from sb3_semioffline.data.options import listing
    from sb3_semioffline.zoo.inference.run_export import export_run

    out = args.out or Path(args.run, "policy.onnx")
    table = export_run(args.run, out)
    print(f"Wrote {out}. Its inputs in their order, then its output; all are float32:")
    for name, shape, last_axis in table.itertuples():
        print(f"  {name} ({shape}): {listing(last_axis, 40)}")
    return SUCCESS


def data(args: Namespace) -> int:
    from sb3_semioffline.zoo.cli.data_command import run

    run(args.source, args.out, **reading(args))
    return SUCCESS


def audit(args: Namespace) -> int:
    from sb3_semioffline.zoo.inference.run_audit import audit_run

    checks = audit_run(args.run)
    for check in checks:
        print(f"{'pass' if check.passed else 'FAIL'}  {check.text}")
    return SUCCESS if all(check.passed for check in checks) else FAILURE


def sweep(args: Namespace) -> int:
    from sb3_semioffline.zoo.sweep.runner import run_sweep

    finished = run_sweep(args.spec, args.out, args.jobs, args.scheduler)
    return FAILURE if finished.failures else SUCCESS
