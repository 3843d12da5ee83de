# The package's exports. Editors and type checkers read them here, and so does lazy_loader at run time.
from .baselines.bcq import BCQSAC as BCQSAC
from .baselines.boosted import Boosted as Boosted
from .baselines.cql import CQLSAC as CQLSAC
from .baselines.imitation import Imitation as Imitation
from .baselines.offline import OfflineSAC as OfflineSAC
from .common.keep_best import KeepBest as KeepBest
from .common.starting import start_from_prior as start_from_prior
from .common.trust import with_trust as with_trust
from .data.prices import Prices as Prices
from .data.sources import load_prices as load_prices
from .data.synthetic import synthetic_prices as synthetic_prices
from .dqn import KaimingDQN as KaimingDQN
from .envs.batched import make_vec_env as make_vec_env
from .errors import UserError as UserError
from .evaluation.backtesting import backtest as backtest
from .evaluation.explain.explanation import Explanation as Explanation
from .evaluation.orders import Orders as Orders
from .evaluation.result import Backtest as Backtest
from .hindsight.hindsight import Hindsight as Hindsight
from .scmdp.sac import SCMDPSAC as SCMDPSAC
from .simulation.costs import Cost as Cost
from .simulation.portfolio_simulator import action_for as action_for
from .zoo.inference.run_audit import audit_run as audit_run
from .zoo.inference.run_backtests import backtest_runs as backtest_runs
from .zoo.inference.run_comparison import compare_runs as compare_runs
from .zoo.inference.run_explain import explain_run as explain_run
from .zoo.inference.run_export import export_run as export_run
from .zoo.inference.run_orders import orders_for as orders_for
from .zoo.play import play as play
from .zoo.registry import register_algorithm as register_algorithm
from .zoo.runs import Run as Run
from .zoo.saving import save_run as save_run
from .zoo.training import resume as resume
from .zoo.training import train as train
from .zoo.updating.update import Update as Update
from .zoo.updating.update import update_run as update_run

__version__: str
PORTFOLIO_ENVS: tuple[str, ...]
MARKET_ENVS: tuple[str, ...]
ENVS: tuple[str, ...]
