# @package _global_
# The settings of "Trace-Norm Adversarial Examples". They depend on the other choices, so they stand beside this file:
# attacks/paper/ATTACK, scale/paper/DATA-ATTACK and recipes/paper/DATA-DEFENSE.
