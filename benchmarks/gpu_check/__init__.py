"""`make gpu-check`: the GPU tests, and a race against the peers on the same card."""
