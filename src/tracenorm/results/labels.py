"""A sign that the labels are not in the model's order."""

from collections.abc import Sequence

import numpy as np

from tracenorm.results.outcomes import Outcomes
from tracenorm.results.statistics import per_class

FALSE_ALARMS = 0.01


def label_order_warning(outcomes: Outcomes, class_names: Sequence[str] = ()) -> str | None:
    """Names the classes that the model never gets right, if it is good at the others and they have enough images."""
    classes, counts, accuracy = per_class(outcomes["label"], outcomes["clean_correct"])
    never = accuracy == 0
    if not never.any() or accuracy.max() < 0.5:
        return None
    # The chance that some class misses with every image by luck. A hard class may do worse than the others.
    usual = min(0.8, np.average(accuracy[~never], weights=counts[~never]))
    suspects = classes[never & (len(classes) * (1 - usual) ** counts < FALSE_ALARMS)].tolist()
    if not suspects:
        return None
    names = [class_names[label] if label < len(class_names) else str(label) for label in suspects]
    listed = ", ".join(names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")
    return (
        f"The clean accuracy is 0% on class {listed}, beside good classes; "
        "check that the label order is the model's class order."
    )
