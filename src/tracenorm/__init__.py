"""How robust is this image classifier, really?

Names load on first use, so that importing the package (which Hydra does for `--help`) does not import torch.
"""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

_EXPORTS = {
    "attacks": "APGD Attack Auto BlindSpot CarliniWagner DeepFool FGM FGSM FWNucl IFGSM JSMA MIFGSM PGD "
    "PGDNucl Result Square diagnose",
    "runtime": "BPDA EOT ReferenceModel",
    "geometry": "Ball GroupBall LpBall NuclearBall SchattenBall",
    "models.checkpoint": "load",
    "evaluation": "AttackCallback",
    "errors": "InputError",
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names.split()}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'tracenorm' has no attribute {name!r}")
    return getattr(import_module(f"tracenorm.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
