"""The checks of an attack's strength. They cost model passes, so they run on a sample of its survivors."""

from tracenorm.attacks.checks.diagnose import Findings, check_attack, diagnose
from tracenorm.attacks.checks.survivors import Survivors

__all__ = ["Findings", "Survivors", "check_attack", "diagnose"]
