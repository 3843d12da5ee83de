"""What watches over a run while it trains: logs, checkpoints, the progress bar, signals and divergence."""

import math
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pandas as pd
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import KVWriter
from tqdm import tqdm

from sb3_semioffline.common.keep_best import KeepBest
from sb3_semioffline.errors import UserError
from sb3_semioffline.files import to_csv, write_text
from sb3_semioffline.zoo.checkpoints import save_checkpoint, save_model
from sb3_semioffline.zoo.runs import STEP, Run

LOG_ROWS = 50
CHECKPOINT_SECONDS = 10.0
# A large replay buffer is saved less often, so that saving takes at most this share of the time.
SAVING_SHARE = 0.05


class History(KVWriter):
    """The rows of ``progress.csv``. SB3's own writer empties the file on a resume and rewrites it in place."""

    def __init__(self, run: Run, steps_done: int):
        self.path = run.log_path
        self.rows: list[dict[str, Any]] = []
        if steps_done:
            earlier = run.log()
            self.rows = earlier[earlier[STEP] <= steps_done].to_dict("records")

    def write(self, key_values: dict[str, Any], key_excluded: dict[str, tuple[str, ...]], step: int = 0) -> None:
        self.rows.append(dict(key_values) | {STEP: step})

    def save(self) -> None:
        if self.rows:
            write_text(self.path, to_csv(pd.DataFrame(self.rows)))

    def close(self) -> None:
        pass


class Supervisor(BaseCallback):
    """Logs and checkpoints a run as it goes, and stops it at a signal or when it diverges."""

    def __init__(self, run: Run, keep_best: KeepBest | None, history: History, show_progress: bool):
        super().__init__()
        self.run = run
        self.keep_best = keep_best
        self.history = history
        self.interrupted = False
        tqdm.set_lock(threading.RLock())  # its default is a semaphore, which a killed process would leak
        self.bar = tqdm(total=run.config.n_timesteps, unit="step", disable=not show_progress, mininterval=1, delay=0.1)
        self._next_checkpoint = time.monotonic() + CHECKPOINT_SECONDS

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Turn Ctrl-C, and a scheduler's SIGTERM, into a stop between two steps."""

        def stop(*_: object) -> None:
            self.interrupted = True

        earlier_handlers = {}
        if threading.current_thread() is threading.main_thread():  # no other can set a handler
            earlier_handlers = {number: signal.signal(number, stop) for number in (signal.SIGINT, signal.SIGTERM)}
        try:
            yield
        except ValueError:
            if hasattr(self, "model"):  # SB3 hands it over once learning has been set up
                self.check_finite()  # a broken model usually shows first as someone else's complaint
            raise
        except (MemoryError, RuntimeError) as error:
            if isinstance(error, RuntimeError) and "allocate" not in str(error):  # torch has no MemoryError
                raise
            raise UserError("training ran out of memory; lower batch_size, n_envs or buffer_size") from error
        finally:
            self.bar.close()
            for number, handler in earlier_handlers.items():
                signal.signal(number, handler)

    def _on_training_start(self) -> None:
        self._logged_at = self.model.num_timesteps
        self.bar.n = self.bar.last_print_n = self.model.num_timesteps  # a resumed run's rate counts new steps only

    def _on_step(self) -> bool:
        self.bar.update(min(self.num_timesteps, self.bar.total) - self.bar.n)
        if self.num_timesteps - self._logged_at >= self.run.config.n_timesteps / LOG_ROWS:
            self._logged_at = self.num_timesteps
            self.model.dump_logs()
            self.check_finite()
        started = time.monotonic()
        if started >= self._next_checkpoint:
            self.save(finished=False)
            took = time.monotonic() - started
            self._next_checkpoint = time.monotonic() + max(CHECKPOINT_SECONDS, took / SAVING_SHARE)
        return not self.interrupted

    def check_finite(self) -> None:
        logged = self.history.rows[-1] if self.history.rows else {}
        broken = [name for name, value in logged.items() if name.endswith("loss") and math.isinf(value)]
        broken += [name for name, weights in self.model.policy.named_parameters() if not weights.isfinite().all()]
        if broken:
            raise UserError(
                f"training diverged by step {self.model.num_timesteps}: its losses are no longer finite, as "
                f"{broken[0]} shows; lower learning_rate or reward_scale. Any checkpoint in {self.run.path} is intact"
            )

    def save(self, finished: bool) -> None:
        self.check_finite()
        save_checkpoint(self.run.checkpoint_path, self.model, self.keep_best)
        if self.keep_best is None:
            save_model(self.run.model_path, self.model)
        elif self.keep_best.best:
            save_model(self.run.model_path, self.model, self.keep_best.best_weights)
        self.history.save()
        validation = {} if self.keep_best is None else self.keep_best.best
        self.run.write_result({"steps": self.model.num_timesteps, "finished": finished, "validation": validation})
