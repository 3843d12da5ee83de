"""Models saved by 0.1.0 name this module in their pickles."""

from sb3_semioffline.common.state_learners import StateLearners

__all__ = ["StateLearners"]
