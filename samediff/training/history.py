"""`History`, what `fit` reports."""

from dataclasses import dataclass, field


@dataclass
class History:
    """The record of one call of `fit`.

    `loss` has one number for each epoch: the training loss over all of its examples, each measured just
    before the step that trained on it. `steps` counts the updates.
    """

    loss: list[float] = field(default_factory=list)
    steps: int = 0

    def _repr_html_(self) -> str:
        rows = "".join(f"<tr><td>{n}</td><td>{loss:.6g}</td></tr>" for n, loss in enumerate(self.loss, 1))
        return f"<table><tr><th>epoch</th><th>loss</th></tr>{rows}</table>"
