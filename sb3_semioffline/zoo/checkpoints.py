"""
Checkpoints: SB3's zip, with one more member that holds whatever else resuming needs.

That member is tensors and plain values, so nothing is unpickled on the way back in.
"""

import io
import os
import pickle
import zlib
from copy import deepcopy
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

import numpy as np
import torch as th
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.save_util import load_from_zip_file

from sb3_semioffline.common.keep_best import KeepBest
from sb3_semioffline.errors import UserError
from sb3_semioffline.files import atomic_write

MEMBER = "resume.pt"  # not .pth, which SB3 would take for one of the model's modules
COUNTERS = ("num_timesteps", "_n_updates", "_episode_num", "_n_calls", "exploration_rate")
DAMAGE = (
    ValueError,
    RuntimeError,
    EOFError,
    KeyError,
    BadZipFile,
    pickle.UnpicklingError,
    zlib.error,
    OSError,
)


def previous(path: Path) -> Path:
    return path.with_suffix(".previous.zip")


def damaged(path: Path) -> UserError:
    way_out = f"; delete it to resume from {previous(path).name}" if previous(path).exists() else ""
    return UserError(f"{path} is damaged, or holds more than tensors{way_out}")


def read_zip(path: Path, device: th.device | str) -> tuple[dict[str, Any], dict[str, Any]]:
    """The state dicts and the loose tensors of an SB3 zip."""
    try:
        _, state_dicts, tensors = load_from_zip_file(path, load_data=False, device=device)
    except DAMAGE as error:
        raise damaged(path) from error
    return state_dicts, tensors or {}


def save_model(path: Path, model: BaseAlgorithm, weights: dict[str, th.Tensor] | None = None) -> None:
    """An ordinary SB3 zip of the model, with ``weights`` in place of its policy's own."""
    own = deepcopy(model.policy.state_dict())
    model.policy.load_state_dict(weights or own)
    try:
        with atomic_write(path) as file:
            model.save(file)  # type: ignore[arg-type]
    finally:
        model.policy.load_state_dict(own)


def contents(holder: Any) -> dict[str, Any]:
    """The arrays and numbers that a replay buffer holds."""
    kept: dict[str, Any] = {}
    for name, value in (holder if isinstance(holder, dict) else vars(holder)).items():
        if isinstance(value, np.ndarray | th.Tensor):
            kept[name] = th.as_tensor(value)
        elif isinstance(value, dict):
            kept[name] = contents(value)
        elif isinstance(value, int | float | np.generic):
            kept[name] = np.asarray(value).item()
    return kept


def refill(holder: Any, kept: dict[str, Any]) -> None:
    held = holder if isinstance(holder, dict) else vars(holder)
    for name in contents(held):
        if isinstance(held[name], dict):
            refill(held[name], kept[name])
        elif isinstance(held[name], np.ndarray | th.Tensor):
            th.as_tensor(held[name]).copy_(kept[name])
        else:
            held[name] = kept[name]


def save_checkpoint(path: Path, model: BaseAlgorithm, keep_best: KeepBest | None) -> None:
    """Write the model as it stands, and keep the checkpoint before it."""
    buffer = getattr(model, "replay_buffer", None)
    extra = {
        "counters": contents({name: getattr(model, name) for name in COUNTERS if hasattr(model, name)}),
        "replay": None if buffer is None else contents(buffer),
        "keep_best": keep_best and keep_best.state_dict(),
    }
    archive = io.BytesIO()
    model.save(archive)
    with ZipFile(archive, "a") as members, members.open(MEMBER, "w", force_zip64=True) as member:
        th.save(extra, member)
    with atomic_write(path) as file:
        file.write(archive.getbuffer())
        file.flush()
        os.fsync(file.fileno())  # a full disk must show before the last checkpoint steps back
        if path.exists():
            path.replace(previous(path))


def restore_checkpoint(path: Path, model: BaseAlgorithm, keep_best: KeepBest | None) -> None:
    """Continue from the last checkpoint. A run killed before its first one starts over."""
    path = next((candidate for candidate in (path, previous(path)) if candidate.exists()), path)
    if not path.exists():
        return
    state_dicts, tensors = read_zip(path, model.device)
    try:
        with ZipFile(path) as members:
            extra = th.load(io.BytesIO(members.read(MEMBER)), map_location=model.device, weights_only=True)
        model.set_parameters(state_dicts)
        for name in model._get_torch_save_params()[1]:
            getattr(model, name).data.copy_(tensors[name])
        vars(model).update({name: extra["counters"][name] for name in COUNTERS if hasattr(model, name)})
        if (buffer := getattr(model, "replay_buffer", None)) is not None:
            refill(buffer, extra["replay"])
            if hasattr(buffer, "timeouts") and buffer.size():  # episodes restart, so n-step returns stop here
                buffer.timeouts[buffer.pos - 1] += 1 - buffer.dones[buffer.pos - 1]
                buffer.dones[buffer.pos - 1] = 1
        if keep_best is not None:
            keep_best.load_state_dict(extra["keep_best"])
    except DAMAGE as error:
        raise damaged(path) from error
