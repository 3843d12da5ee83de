"""Training once more, on the validation days too, with what validation has chosen."""

from sb3_semioffline.common.keep_best import KeepBest


class Refit(KeepBest):
    """
    For a model that starts as an earlier one did, and trains on all days. Nothing is held out, so nothing is scored:
    it keeps the weights of the step that was best then, with the trust that they earned then.

    :param earlier: The earlier model's callback, once its training has ended
    """

    def __init__(self, earlier: KeepBest):
        super().__init__(earlier.envs, earlier.n_evaluations, earlier.average, evidence=earlier.evidence)
        self.fall_back = earlier.fall_back
        self.chosen = earlier.best

    @property
    def is_needed(self) -> bool:
        """False if the policy acts on nothing that it has learned."""
        return bool(self.chosen.get("trust", 1) or self.chosen.get("timing_trust")) and self.chosen["step"] > 0

    @property
    def is_complete(self) -> bool:
        return self.best.get("step", 0) >= self.chosen["step"]

    def _on_step(self) -> bool:
        super()._on_step()
        # Timing is taken from the end of training.
        return not self.is_complete or bool(self.chosen.get("timing_trust"))

    def _evaluate(self) -> None:
        self._scored_at = self.num_timesteps
        if not self.is_complete:
            self.best = self.chosen | {"step": self.num_timesteps}
            self._kept.load_state_dict(self.averaged_weights)
            self._apply_trust()

    def _judge_timing(self) -> None:
        if self.chosen.get("timing_trust"):
            weights = self._with_last_timing().state_dict()
            weights["actor.timing.weight"] *= self.chosen["timing_strength"]
            weights["timing_trust"].fill_(self.chosen["timing_trust"])
            self.best_weights = weights
