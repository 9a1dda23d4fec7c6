"""Classifiers of [0, 1] images: architectures, other people's weights, the ME-Net layer and the checkpoint format."""
