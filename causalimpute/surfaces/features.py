"""The columns of `flex()`: products of up to three lines, steps and hinges."""

import enum
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from causalimpute.arrays import Array

MAX_DEGREE = 3


class Shape(enum.IntEnum):
    """Saved results rely on these numbers."""

    LINE = 0
    STEP_UP = 1
    STEP_DOWN = 2
    HINGE_UP = 3
    HINGE_DOWN = 4


class Piece(NamedTuple):
    """A function of one standardised input."""

    input: int
    shape: int
    knot: float = 0.0

    def of(self, x: Array) -> Array:
        gap = self.knot - x if self.shape in (Shape.STEP_DOWN, Shape.HINGE_DOWN) else x - self.knot
        if self.shape in (Shape.STEP_UP, Shape.STEP_DOWN):
            return gap > 0
        return gap if self.shape == Shape.LINE else np.maximum(gap, 0)


type Product = tuple[Piece, ...]  # in order; () is the constant


@dataclass(frozen=True)
class Features:
    pieces: Array  # (columns, MAX_DEGREE, 3): each `Piece`, and an input of -1 where there is none
    limits: Array  # (2, inputs): the range of the fitted data

    @classmethod
    def of(cls, products: Sequence[Product], limits: Array) -> Features:
        padded = [(*p, *[Piece(-1, 0)] * (MAX_DEGREE - len(p))) for p in products]
        return cls(np.array(padded, float).reshape(-1, MAX_DEGREE, 3), limits)

    @cached_property
    def products(self) -> list[Product]:
        return [
            tuple(Piece(int(i), int(shape), knot) for i, shape, knot in product if i >= 0)
            for product in self.pieces.tolist()
        ]

    @property
    def inputs(self) -> Array:
        return self.pieces[:, :, 0]

    def take(self, columns: Array) -> Features:
        return Features(self.pieces[columns], self.limits)

    def __len__(self) -> int:
        return len(self.pieces)

    def columns(self, inputs: Array) -> Array:
        """(columns, units), from inputs (inputs, units).

        Beyond the fitted range, a product of several pieces stays level: it would grow as a cube.
        """
        held = np.clip(inputs, *self.limits[:, :, None])
        found, known = np.empty((len(self), inputs.shape[1])), {}
        for column, product in zip(found, self.products):
            if len(product) < 2:
                column[:] = product[0].of(inputs[product[0].input]) if product else 1.0
                continue
            for piece in product:
                if piece not in known:
                    known[piece] = piece.of(held[piece.input])
            np.multiply(known[product[0]], known[product[1]], out=column)
            for piece in product[2:]:
                column *= known[piece]
        return found
