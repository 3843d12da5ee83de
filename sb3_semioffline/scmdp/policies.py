"""SC-MDP's two policies. In both, ``StateLearners`` turns the observation into the state (u_ns, u_stnr, account)."""

from sb3_semioffline.common.asset_policy import AssetSACPolicy, OrdinarySACPolicy


class SCMDPPolicy(AssetSACPolicy):
    """The default: one small actor and twin critics read each asset's state in turn, so it fits any universe."""


class PaperPolicy(OrdinarySACPolicy):
    """The paper's: all assets' states are concatenated, and an ordinary SAC, SB3's own, reads them at once."""


MultiInputPolicy = SCMDPPolicy
