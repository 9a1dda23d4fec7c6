"""White-box attacks on any module from (N, C, H, W) images in [0, 1] to logits."""

from tracenorm.attacks.apgd import APGD
from tracenorm.attacks.auto import Auto
from tracenorm.attacks.base import Attack
from tracenorm.attacks.blind_spot import BlindSpot
from tracenorm.attacks.carlini_wagner import CarliniWagner
from tracenorm.attacks.deepfool import DeepFool
from tracenorm.attacks.diagnostics import diagnose
from tracenorm.attacks.fast_copy import native_bfloat16
from tracenorm.attacks.frank_wolfe import FWNucl
from tracenorm.attacks.gradient import FGM, FGSM, IFGSM, MIFGSM, PGD, PGDNucl
from tracenorm.attacks.jsma import JSMA
from tracenorm.attacks.quantize import to_bytes
from tracenorm.attacks.result import Result
from tracenorm.attacks.square import Square
from tracenorm.attacks.subject import Subject
from tracenorm.attacks.wrappers import BPDA, EOT

__all__ = [
    "APGD",
    "BPDA",
    "EOT",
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
    "PGDNucl",
    "Result",
    "Square",
    "Subject",
    "diagnose",
    "native_bfloat16",
    "to_bytes",
]
