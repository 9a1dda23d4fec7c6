"""What every distortion set offers."""

from abc import ABC, abstractmethod
from typing import ClassVar

import torch
from torch import Tensor

from tracenorm.errors import InputError
from tracenorm.geometry.noise import Noise


def per_image(values: Tensor) -> Tensor:
    """Shape (N,) values so that they broadcast over (N, C, H, W)."""
    return values.view(-1, 1, 1, 1)


def ratio(numerator: Tensor, denominator: Tensor) -> Tensor:
    """Divide, with 0 / 0 = 0. Adding a small constant instead would shorten the steps of tiny gradients."""
    return numerator / denominator.masked_fill(denominator == 0, 1)


class Ball(ABC):
    """The unit ball of a norm on (N, C, H, W) perturbations. The attack supplies the radius.

    A new set needs `norm` and `oracle`, which is enough for Frank-Wolfe. PGD also needs `project`.
    """

    is_norm: ClassVar[bool] = True

    @property
    def name(self) -> str:
        """Results with the same name and radius share a threat model."""
        return type(self).__name__.lower()

    @abstractmethod
    def norm(self, delta: Tensor) -> Tensor:
        """The (N,) norms."""

    @abstractmethod
    def oracle(self, direction: Tensor) -> Tensor:
        """The point s of the unit ball that maximises <direction, s>, for each image."""

    @property
    def has_projection(self) -> bool:
        return type(self).project is not Ball.project

    def project(self, delta: Tensor, eps: float) -> Tensor:
        """The nearest point, in L2, of the ball of radius eps."""
        raise InputError(f"The set {self.name} has no exact projection; attack it with FWNucl or Auto.")

    def sample(self, like: Tensor, noise: Noise) -> Tensor:
        """A random point of the unit ball: the vertex in a Gaussian direction, at a uniform share of its length."""
        return self.oracle(noise.normal(*like.shape[1:]).to(like)) * per_image(noise.uniform())

    def shrink(self, delta: Tensor, eps: float) -> Tensor:
        """Move into the ball without growing or flipping any entry, so that the pixel box still holds."""
        sizes = self.norm(delta)
        return delta * per_image(torch.where(sizes > eps, eps / sizes, 1))

    def nearest(self, delta: Tensor, radii: Tensor, clean: Tensor) -> Tensor:
        """A perturbation near `delta` within the (N,) radii that keeps `clean` in the pixel box."""
        radii = per_image(radii)
        projected = self.project(ratio(delta, radii), 1).mul_(radii).clamp_(-clean, 1 - clean)
        return self.shrink(ratio(projected, radii), 1).mul_(radii)

    def safe_radius(self, eps: float, rounding: float) -> float | None:
        """A radius within which an image stays inside `eps` when its pixels are rounded to this relative error."""
        return None

    def ascent(self, gradient: Tensor) -> Tensor:
        """The gradient, scaled so that it reaches exactly as far as its vertex does in the vertex's direction."""
        vertex = self.oracle(gradient)
        return ratio(gradient, per_image((gradient * vertex).sum((1, 2, 3)))) * per_image(
            vertex.square().sum((1, 2, 3))
        )

    def around(self, images: Tensor, indices: Tensor) -> "Ball":
        """This set for the given clean images, if it depends on them. `indices` place them in the data set."""
        return self

    def take(self, rows: Tensor) -> "Ball":
        """The set that `around` gave, for some of its images."""
        return self

    def subset(self, noise: Noise) -> "Ball":
        """The part of this set that one Frank-Wolfe step may use."""
        return self
