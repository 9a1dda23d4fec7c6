# @package _global_
# No recipe: the settings of the data and of the defence, as their own files give them.
