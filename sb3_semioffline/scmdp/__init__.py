"""
SC-MDP, from "Semi-Offline Reinforcement Learning for Portfolio Optimization".

Start with ``sac.py``, which maps the paper to the code. ``buffer.py`` and ``learners.py`` only keep old pickles open.
"""

from sb3_semioffline.common.extractors import AssetExtractor
from sb3_semioffline.common.state_learners import StateLearners
from sb3_semioffline.scmdp.policies import MultiInputPolicy, PaperPolicy, SCMDPPolicy
from sb3_semioffline.scmdp.sac import SCMDPSAC

__all__ = ["SCMDPSAC", "AssetExtractor", "MultiInputPolicy", "PaperPolicy", "SCMDPPolicy", "StateLearners"]
