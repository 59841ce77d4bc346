"""`History`, what `fit` reports."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from samediff.core.errors import UnknownNameError, suggest
from samediff.core.extras import optional
from samediff.core.markup import table, tag
from samediff.display.charts import line_chart
from samediff.display.report import as_html, scrolling
from samediff.graph.wording import counted

VALIDATION = "validation_"


@dataclass
class History:
    """The record of one run of `fit`, with one number for each epoch in every list.

    `loss` and `metrics` are over all training examples, each measured just before the step that trained on
    it. The validation figures are measured at the end of the epoch. `steps` counts the batches.
    """

    loss: list[float] = field(default_factory=list)
    validation_loss: list[float] = field(default_factory=list)
    metrics: dict[str, list[float]] = field(default_factory=dict)
    validation_metrics: dict[str, list[float]] = field(default_factory=dict)
    steps: int = 0

    def series(self) -> dict[str, list[float]]:
        """Every list that is not empty, under names such as "loss" and "validation_accuracy"."""
        held_out = {"loss": self.validation_loss, **self.validation_metrics}
        named = {"loss": self.loss, **self.metrics} | {VALIDATION + name: x for name, x in held_out.items()}
        return {name: values for name, values in named.items() if values}

    def latest(self) -> dict[str, float]:
        """The figures of the last epoch."""
        return {name: values[-1] for name, values in self.series().items() if len(values) == len(self.loss)}

    def __getitem__(self, name: str) -> list[float]:
        series = self.series()
        if name not in series:
            raise UnknownNameError(f"The history has {list(series)}, but no {name!r}.{suggest(name, series)}")
        return series[name]

    def keys(self) -> list[str]:
        """The names of the series, so that `dict(history)` works."""
        return list(self.series())

    def __iter__(self) -> Iterator[str]:
        return iter(self.series())

    def copy(self) -> "History":
        """One that later epochs do not change."""
        metrics = (
            {name: list(x) for name, x in each.items()} for each in (self.metrics, self.validation_metrics)
        )
        return History(list(self.loss), list(self.validation_loss), next(metrics), next(metrics), self.steps)

    def add_epoch(self, figures: dict[str, float]) -> None:
        """Note an epoch's figures, named as in `series`. One that earlier epochs lack is NaN there."""
        epochs = len(self.loss)
        for name, value in figures.items():
            plain, is_held_out = name.removeprefix(VALIDATION), name.startswith(VALIDATION)
            if plain == "loss":
                values = self.validation_loss if is_held_out else self.loss
            else:
                values = (self.validation_metrics if is_held_out else self.metrics).setdefault(plain, [])
            values += [float("nan")] * (epochs - len(values)) + [value]

    def plot(self) -> Any:
        """A Matplotlib figure with the curves of the loss and of each metric."""
        pyplot = optional("matplotlib.pyplot", "History.plot", "plots")
        charts = self._charts()
        figure, (row,) = pyplot.subplots(
            1, len(charts), figsize=(3.6 * len(charts), 2.8), squeeze=False, layout="constrained"
        )
        for axes, (name, lines) in zip(row, charts.items(), strict=True):
            for label, points in lines.items():
                axes.plot(*points, ".-", label=label)
            axes.set(title=name, xlabel="epoch")
            axes.locator_params(axis="x", integer=True)
        if self.validation_loss:
            row[0].legend()
        return figure

    def _charts(self) -> dict[str, dict[str, tuple[range, list[float]]]]:
        """The epochs and values of the lines for the loss and for each metric."""
        points = {name: (range(1, len(values) + 1), values) for name, values in self.series().items()}
        sources = {"training": "", "validation": VALIDATION}
        return {
            name: {
                label: points[prefix + name] for label, prefix in sources.items() if prefix + name in points
            }
            for name in ["loss", *self.metrics, *self.validation_metrics]
        }

    def _repr_html_(self) -> str:
        series, epochs = self.series(), len(self.loss)
        latest = "".join(f", {name} {value:.4g}" for name, value in self.latest().items())
        heading = f"{counted(epochs, 'epoch')}, {counted(self.steps, 'step')}{latest}"
        charts = [line_chart(lines, "epoch", name) for name, lines in self._charts().items() if epochs > 1]
        rows = [
            [str(epoch + 1), *(f"{x[epoch]:.6g}" if epoch < len(x) else "" for x in series.values())]
            for epoch in range(epochs)
        ]
        details = tag("details", tag("summary", "Each epoch"), scrolling(table([["epoch", *series], *rows])))
        return tag("div", as_html(heading, charts), details)
