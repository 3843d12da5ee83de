"""Write docs/api.md from the docstrings of the package's exports: make docs"""

import inspect
import re
from functools import cached_property
from pathlib import Path

import sb3_semioffline as so
from sb3_semioffline.baselines import BoostedPolicy
from sb3_semioffline.common.asset_policy import AssetPolicy
from sb3_semioffline.common.inputs import Inputs
from sb3_semioffline.common.portfolio_sac import PortfolioSAC
from sb3_semioffline.common.replay_sac import ReplaySAC
from sb3_semioffline.dqn import KaimingPolicy, RowCNN
from sb3_semioffline.envs.flappy.env import FlappyBirdEnv
from sb3_semioffline.envs.market_env import MarketEnv
from sb3_semioffline.market.spec import MarketSpec
from sb3_semioffline.scmdp import AssetExtractor, StateLearners
from sb3_semioffline.settings import Settings
from sb3_semioffline.simulation.costs import Trade
from sb3_semioffline.simulation.mandate import Mandate

PATH = Path(__file__).with_name("api.md")
SECTIONS = {
    "Training": [
        so.train,
        so.resume,
        so.save_run,
        so.register_algorithm,
        so.Run,
        so.KeepBest,
        so.with_trust,
        so.start_from_prior,
    ],
    "Evaluation": [so.backtest, so.backtest_runs, so.Backtest, so.orders_for, so.Orders, so.audit_run, so.play],
    "A running account": [so.update_run, so.Update, so.compare_runs, so.explain_run, so.Explanation, so.export_run],
    "Prices": [so.load_prices, so.Prices, so.synthetic_prices, so.UserError],
    "Envs": [so.make_vec_env, so.action_for, MarketEnv, MarketSpec, Mandate, so.Cost, Trade, FlappyBirdEnv],
    "Algorithms": [so.SCMDPSAC, PortfolioSAC, ReplaySAC, so.Hindsight, so.KaimingDQN],
    "Baselines": [so.OfflineSAC, so.BCQSAC, so.CQLSAC, so.Imitation, so.Boosted, BoostedPolicy],
    "Networks": [AssetPolicy, AssetExtractor, Inputs, StateLearners, KaimingPolicy, RowCNN],
}
# Users call these classes' methods and read their properties.
WITH_MEMBERS = (so.Run, so.Backtest, so.Orders, so.Explanation, so.Prices)


def signature(item):
    """Names and plain defaults. The annotations are in the source, where an editor shows them."""
    if isinstance(item, type) and issubclass(item, Settings):
        return f"({', '.join(f'{name}={field.default!r}' for name, field in item.model_fields.items())})"
    words = []
    for parameter in inspect.signature(item).parameters.values():
        word = {parameter.VAR_POSITIONAL: "*", parameter.VAR_KEYWORD: "**"}.get(parameter.kind, "") + parameter.name
        if parameter.default is not parameter.empty:
            is_plain = isinstance(parameter.default, bool | int | float | str | tuple | None)
            word += f"={parameter.default!r}" if is_plain else "=..."
        if parameter.name != "self":
            words.append(word)
    return f"({', '.join(words)})"


def as_markdown(docstring):
    text = re.sub(r"^:(?:param|ivar) (\w+):", r"- `\1`:", inspect.cleandoc(docstring), flags=re.MULTILINE)
    text = re.sub(r"^:return:", "- Returns:", text, flags=re.MULTILINE)
    return re.sub(r":(?:class|func):|`(?=`)", "", text).replace("::\n", ":\n")


def members(cls):
    for name, member in vars(cls).items():
        is_property = isinstance(member, property | cached_property)
        if not name.startswith("_") and (is_property or inspect.isfunction(member)) and member.__doc__:
            summary = " ".join(as_markdown(member.__doc__).split("\n\n")[0].split())
            yield f"| `{name}{'' if is_property else signature(member)}` | {summary} |"


def entry(item):
    module = "sb3_semioffline" if item.__name__ in so.__all__ else item.__module__
    call = "" if item is so.UserError else signature(item)
    parts = [f"### {item.__name__}", f"`{module}.{item.__name__}{call}`", as_markdown(item.__doc__)]
    if item in WITH_MEMBERS:
        parts.append("\n".join(["| member | meaning |", "|---|---|", *members(item)]))
    return parts


def reference():
    parts = ["# API reference", "Built from the docstrings by `make docs`."]
    for title, items in SECTIONS.items():
        parts += [f"## {title}", *(part for item in items for part in entry(item))]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PATH.write_text(reference(), "utf-8")
