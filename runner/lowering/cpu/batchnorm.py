"""Batchnorm in training: the batch's statistics, the scaling, and the gradients of both."""

from dataclasses import dataclass
from typing import Any

from runner.lowering.cpu.code import Code
from runner.lowering.cpu.columns import Activated, Columns, Merge, Place, Scaling
from runner.lowering.cpu.values import Int, Vector


@dataclass(frozen=True)
class Moments(Columns):
    """For each item: its sum, and its sum of squares about its own mean."""

    @property
    def results(self) -> Any:
        return self.array(self.items, 2, self.shape[-1])

    def write(self, code: Code, item: Int, arguments: Any, results: Any) -> None:
        (x,), sums = arguments, results + item * (2 * self.shape[-1])
        share = 1 / code.splat(self.row_count(item))

        def square(place: Place) -> list[Vector]:
            x.prefetch(place.at + self.rows_each * self.shape[-1])  # This pass is in cache, so memory is free.
            centred = place.read(x) - place.of_channel(sums) * share
            return [centred * centred]

        self.add_up(item, lambda place: [place.read(x)], [sums])
        self.add_up(item, square, [sums + self.shape[-1]])


@dataclass(frozen=True)
class Statistics(Merge):
    """From `Moments` and a batchnorm's weight: the mean, the variance, 1 / deviation, and the weight times that."""

    eps: float

    @property
    def results(self) -> Any:
        return (self.array(self.shape[-1]),) * 4

    def write(self, code: Code, item: Int, arguments: Any, results: Any) -> None:
        (moments, weight), place, channels = arguments, self.place(item), self.shape[-1]
        mean = self.sum(place, moments, 2) / self.rows

        def squares(run: Int) -> Vector:
            own, count = moments + run * (2 * channels), code.splat(self.row_count(run))
            shift = place.read(own) / count - mean
            return (shift * count).fma(shift, place.read(own + channels))

        variance = self.total(code, squares) / self.rows
        inverse = 1 / (variance + self.eps).sqrt()
        for result, value in zip(results, (mean, variance, inverse, place.read(weight) * inverse), strict=True):
            place.write(result, value)


@dataclass(frozen=True)
class StatisticsPullback(Merge):
    """From the two sums of a `Pullback` and the last two `Statistics`: the gradients of the weight and the bias.

    Each value also answers for its part in the variance and in the mean, by the last two results.
    """

    @property
    def results(self) -> Any:
        return (self.array(self.shape[-1]),) * 4

    def write(self, code: Code, item: Int, arguments: Any, results: Any) -> None:
        (sums, inverse, scale), place = arguments, self.place(item)
        inverse, share = place.read(inverse), place.read(scale) / -self.rows
        by_weight, by_bias = self.sum(place, sums + self.shape[-1], 2) * inverse, self.sum(place, sums, 2)
        for result, value in zip(
            results, (by_weight, by_bias, by_weight * inverse * share, by_bias * share), strict=True
        ):
            place.write(result, value)


@dataclass(frozen=True)
class Normalise(Activated):
    """Takes a `Scaling`, and a skip to add before the activation, or None."""

    def write(self, code: Code, item: Int, arguments: Any, results: Any) -> None:
        scaling, skip = arguments

        def body(place: Place) -> None:
            y = scaling.at(place) if skip is None else scaling.at(place) + place.read(skip)
            place.write(results, self.activation(y) if self.activation else y)

        with self.each_row(item) as start:
            self.across(code, start, body)


@dataclass(frozen=True)
class NormalisePullback(Activated):
    """The gradient to a batchnorm's input. Takes dy, the forward `Scaling`, and that of the path by the statistics."""

    def write(self, code: Code, item: Int, arguments: Any, results: Any) -> None:
        dy, scaling, by_statistics = arguments

        def body(place: Place) -> None:
            dz, other = self.before_activation(place, dy, scaling), Scaling(*scaling[:2], *by_statistics).at(place)
            place.write(results, dz.fma(place.of_channel(scaling.scale), other))

        with self.each_row(item) as start:
            self.across(code, start, body)
