_target_: tracenorm.geometry.GroupBall
groups: null # a patch size, [height, width], [[top, left, height, width], ...] or a .npy file of segments
stride: null # below the patch size, patches overlap
weights: null # variance, or one number per group
p: null # the Schatten norm within a group
r: null # the norm across groups
fraction: null # of the groups that one Frank-Wolfe step may use
