# Cross-entropy on clean images. Every other defence adds to these settings; null stands for Python's default.
name: standard
_target_: tracenorm.training.Defense
averaging: null # the decay of a moving average of the weights, such as 0.999
label_smoothing: null # the share of each label that is spread over all classes, such as 0.1
