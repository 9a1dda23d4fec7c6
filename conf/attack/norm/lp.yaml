_target_: tracenorm.geometry.LpBall
p: null # from 1 to inf
