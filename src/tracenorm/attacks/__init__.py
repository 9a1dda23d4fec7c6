"""White-box attacks on any callable from (N, C, H, W) images in [0, 1] to scores. Each has a file of its own."""

from tracenorm.attacks.apgd import APGD
from tracenorm.attacks.auto import Auto
from tracenorm.attacks.blind_spot import BlindSpot
from tracenorm.attacks.carlini_wagner import CarliniWagner
from tracenorm.attacks.checks import diagnose
from tracenorm.attacks.deepfool import DeepFool
from tracenorm.attacks.fgm import FGM
from tracenorm.attacks.fgsm import FGSM
from tracenorm.attacks.fwnucl import FWNucl
from tracenorm.attacks.ifgsm import IFGSM
from tracenorm.attacks.jsma import JSMA
from tracenorm.attacks.loop.attack import Attack
from tracenorm.attacks.loop.result import Result
from tracenorm.attacks.mifgsm import MIFGSM
from tracenorm.attacks.min_norm import MinNorm
from tracenorm.attacks.pgd import PGD
from tracenorm.attacks.pgdnucl import PGDNucl
from tracenorm.attacks.square import Square

__all__ = [
    "APGD",
    "FGM",
    "FGSM",
    "IFGSM",
    "JSMA",
    "MIFGSM",
    "PGD",
    "Attack",
    "Auto",
    "BlindSpot",
    "CarliniWagner",
    "DeepFool",
    "FWNucl",
    "MinNorm",
    "PGDNucl",
    "Result",
    "Square",
    "diagnose",
]
