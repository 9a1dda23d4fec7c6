# Every attack has these. Here and in each attack's file, null stands for Python's default.
eps: null # a radius or a list of radii; null takes the data's radius for the norm
norm: null # linf, l2, l1, nuclear, l0 or pixels; attack/norm=NAME mounts a set that has settings
loss: null
seed: null # null takes the run's seed
draws: null
early_stop: null
mask: null # a .npy or PNG file, or [top, left, height, width]
precision: null
