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
from typing import Any, NamedTuple
from zipfile import BadZipFile, ZipFile

import numpy as np
import torch as th
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.save_util import load_from_zip_file

from sb3_semioffline.common.keep_best import KeepBest, Weights
from sb3_semioffline.common.turns import TurnTakingSAC
from sb3_semioffline.errors import UserError
from sb3_semioffline.files import atomic_write

MEMBER = "resume.pt"  # not .pth, which SB3 would take for one of the model's modules
DAMAGE = (ValueError, RuntimeError, EOFError, KeyError, BadZipFile, pickle.UnpicklingError, zlib.error, OSError)


class ZipContent(NamedTuple):
    """:param tensors: Those that belong to no module, such as SAC's entropy coefficient"""

    state_dicts: dict[str, Any]
    tensors: dict[str, th.Tensor]


def previous(path: Path) -> Path:
    return path.with_suffix(".previous.zip")


def _damaged(path: Path) -> UserError:
    way_out = f"; delete it to resume from {previous(path).name}" if previous(path).exists() else ""
    return UserError(f"{path} is damaged, or holds more than tensors{way_out}")


def read_zip(path: Path, device: th.device | str) -> ZipContent:
    """What an SB3 zip holds, without its pickles."""
    try:
        _, state_dicts, tensors = load_from_zip_file(path, load_data=False, device=device)
    except DAMAGE as error:
        raise _damaged(path) from error
    return ZipContent(state_dicts, tensors or {})


def save_model(path: Path, model: BaseAlgorithm, weights: Weights | None = None) -> None:
    """An ordinary SB3 zip of the model, with ``weights`` in place of its policy's own."""
    own = deepcopy(model.policy.state_dict())
    model.policy.load_state_dict(weights or own)
    try:
        with atomic_write(path) as file:
            model.save(file)  # type: ignore[arg-type]
    finally:
        model.policy.load_state_dict(own)


def _replays_of(model: BaseAlgorithm) -> dict[str, ReplayBuffer]:
    """Each market's replay buffer, by its name in a checkpoint."""
    buffers: list[ReplayBuffer | None] = []
    if isinstance(model, TurnTakingSAC):
        buffers += model.replay_buffers
    elif isinstance(model, OffPolicyAlgorithm):
        buffers.append(model.replay_buffer)
    return {f"replay{number or ''}": buffer for number, buffer in enumerate(buffers) if buffer is not None}


def _numbers_of(model: BaseAlgorithm) -> dict[str, float | np.generic]:
    """The numbers that SB3's own ``save`` keeps: the counters, and whatever a subclass changes as it learns."""
    excluded = model._excluded_save_params()
    return {
        name: value
        for name, value in vars(model).items()
        if isinstance(value, int | float | np.generic) and name not in excluded
    }


def _as_tensors(attributes: dict[str, Any]) -> dict[str, Any]:
    """The arrays and numbers among an object's attributes, as torch can store them without a pickle."""
    kept: dict[str, Any] = {}
    for name, value in attributes.items():
        if isinstance(value, np.ndarray | th.Tensor):
            kept[name] = th.as_tensor(value)
        elif isinstance(value, dict):
            kept[name] = _as_tensors(value)
        elif isinstance(value, int | float | np.generic):
            kept[name] = np.asarray(value).item()
    return kept


def _refill(attributes: dict[str, Any], kept: dict[str, Any]) -> None:
    """The inverse of ``_as_tensors``. Arrays are filled in place."""
    for name in _as_tensors(attributes).keys() & kept.keys():
        if isinstance(attributes[name], dict):
            _refill(attributes[name], kept[name])
        elif isinstance(attributes[name], np.ndarray | th.Tensor):
            th.as_tensor(attributes[name]).copy_(kept[name])
        else:
            attributes[name] = kept[name]


def save_checkpoint(path: Path, model: BaseAlgorithm, keep_best: KeepBest | None) -> None:
    """Write the model as it stands, and keep the checkpoint before it."""
    extra = {
        "counters": _as_tensors(_numbers_of(model)),
        **{name: _as_tensors(vars(replay)) for name, replay in _replays_of(model).items()},  # of any kind, a user's too
        "keep_best": None if keep_best is None else keep_best.state_dict(),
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


def has_checkpoint(path: Path) -> bool:
    return path.exists() or previous(path).exists()


def restore_checkpoint(path: Path, model: BaseAlgorithm, keep_best: KeepBest | None) -> None:
    """Continue from the last checkpoint. A run killed before its first one starts over."""
    if not has_checkpoint(path):
        return
    if not path.exists():
        path = previous(path)
    content = read_zip(path, model.device)
    try:
        with ZipFile(path) as members:
            extra = th.load(io.BytesIO(members.read(MEMBER)), map_location=model.device, weights_only=True)
        model.set_parameters(content.state_dicts)
        _, tensor_names = model._get_torch_save_params()
        for name in tensor_names:
            getattr(model, name).data.copy_(content.tensors[name])
        for name in _numbers_of(model).keys() & extra["counters"].keys():
            setattr(model, name, extra["counters"][name])
        for name, replay in _replays_of(model).items():
            _refill(vars(replay), extra[name])
            _cut_episodes(replay)
        if keep_best is not None:
            keep_best.load_state_dict(extra["keep_best"])
    except DAMAGE as error:
        raise _damaged(path) from error


def _cut_episodes(replay: ReplayBuffer) -> None:
    """Episodes start anew on a resume. Marking the last steps as truncated stops n-step returns at them."""
    if hasattr(replay, "timeouts") and replay.size():
        last = replay.pos - 1
        still_running = replay.dones[last] == 0
        replay.timeouts[last, still_running] = 1
        replay.dones[last] = 1
