# @package _global_
# The best known way to train each defence on each data set. The settings stand in recipes/best/DATA-DEFENSE.
