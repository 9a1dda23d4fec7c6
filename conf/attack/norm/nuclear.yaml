_target_: tracenorm.geometry.NuclearBall
channels: null # each, summed, random or stacked
