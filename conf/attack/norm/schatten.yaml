_target_: tracenorm.geometry.SchattenBall
p: null # from 1 to inf
channels: null # each, summed, random or stacked
