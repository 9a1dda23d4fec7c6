# What the package exports. __init__.py imports each name from here on first use.

from tracenorm.attacks import APGD as APGD
from tracenorm.attacks import FGM as FGM
from tracenorm.attacks import FGSM as FGSM
from tracenorm.attacks import IFGSM as IFGSM
from tracenorm.attacks import JSMA as JSMA
from tracenorm.attacks import MIFGSM as MIFGSM
from tracenorm.attacks import PGD as PGD
from tracenorm.attacks import Attack as Attack
from tracenorm.attacks import Auto as Auto
from tracenorm.attacks import BlindSpot as BlindSpot
from tracenorm.attacks import CarliniWagner as CarliniWagner
from tracenorm.attacks import DeepFool as DeepFool
from tracenorm.attacks import FWNucl as FWNucl
from tracenorm.attacks import MinNorm as MinNorm
from tracenorm.attacks import PGDNucl as PGDNucl
from tracenorm.attacks import Result as Result
from tracenorm.attacks import Square as Square
from tracenorm.attacks import diagnose as diagnose
from tracenorm.errors import InputError as InputError
from tracenorm.evaluation.callback import AttackCallback as AttackCallback
from tracenorm.evaluation.evaluate import evaluate as evaluate
from tracenorm.evaluation.result import Evaluation as Evaluation
from tracenorm.geometry import Ball as Ball
from tracenorm.geometry import GroupBall as GroupBall
from tracenorm.geometry import LpBall as LpBall
from tracenorm.geometry import NuclearBall as NuclearBall
from tracenorm.geometry import SchattenBall as SchattenBall
from tracenorm.models.checkpoint import load as load
from tracenorm.runtime import BPDA as BPDA
from tracenorm.runtime import EOT as EOT
from tracenorm.runtime import ReferenceModel as ReferenceModel

__version__: str
