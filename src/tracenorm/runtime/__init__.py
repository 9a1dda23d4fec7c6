"""How a model is run: any callable as logits, on any device, leaving no trace. Nothing here knows of attacks."""

from tracenorm.runtime.bpda import BPDA
from tracenorm.runtime.devices import native_bfloat16
from tracenorm.runtime.eot import EOT
from tracenorm.runtime.reference import PROBE_IMAGES, ReferenceModel

__all__ = ["BPDA", "EOT", "PROBE_IMAGES", "ReferenceModel", "native_bfloat16"]
