"""The signs of a false result that an evaluation can raise, and what each means."""

MEANINGS = {
    "random": "The model's outputs are random, so gradients are averaged over draws and a fresh draw judges.",
    "single_draw": "The model's outputs are random but each gradient used one draw, which overstates robustness.",
    "probabilities": "The model returns probabilities, so the attack works on their logarithms.",
    "zero_gradients": "The model's gradients are zero on many images.",
    "missing_gradients": "The model gives no gradient with respect to its input.",
    "bpda": "The layers that block the gradient were treated as the identity in the backward pass.",
    "nan_gradients": "Some gradient entries were not finite and were set to zero.",
    "one_step_wins": "One gradient step fooled images that this attack's many steps did not; use Auto.",
    "gradient_free_wins": "A search without gradients fooled images that this attack did not, or beat its gradients.",
    "unbounded_fails": "Gradient steps fail even with no limit on the radius, so the gradients mislead.",
}
