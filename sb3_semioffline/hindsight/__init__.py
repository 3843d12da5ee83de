"""A learner that takes the exact gradient of net return through the account."""

from sb3_semioffline.hindsight.hindsight import Hindsight, HindsightPolicy

MultiInputPolicy = HindsightPolicy

__all__ = ["Hindsight", "HindsightPolicy", "MultiInputPolicy"]
