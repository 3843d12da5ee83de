"""The baselines of the SC-MDP paper, and a supervised one."""

from sb3_semioffline.baselines.bcq import BCQSAC, BCQPolicy, OrdinaryBCQPolicy
from sb3_semioffline.baselines.boosted import Boosted, BoostedPolicy
from sb3_semioffline.baselines.cql import CQLSAC
from sb3_semioffline.baselines.imitation import Imitation, ImitationPolicy
from sb3_semioffline.baselines.offline import OfflineSAC, OrdinaryRawInputPolicy, RawInputPolicy

__all__ = [
    "BCQSAC",
    "CQLSAC",
    "BCQPolicy",
    "Boosted",
    "BoostedPolicy",
    "Imitation",
    "ImitationPolicy",
    "OfflineSAC",
    "OrdinaryBCQPolicy",
    "OrdinaryRawInputPolicy",
    "RawInputPolicy",
]
