"""The methods of `sd` that look at what is compiled."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from samediff.compiler.compilations import Compilation
from samediff.compiler.session import Session
from samediff.core.errors import require_count
from samediff.graph.nodes import Variable
from samediff.graph.variable import SDVariable
from samediff.inspection.jobs import Job, output_job, training_job
from samediff.inspection.plan import Plan
from samediff.inspection.profile import Profile
from samediff.training.state import TrainingState

_Outputs: TypeAlias = str | SDVariable | Sequence[str | SDVariable]


class Inspecting:
    """A base of `SameDiff`."""

    _session: Session
    _training: TrainingState

    if TYPE_CHECKING:

        def _resolve(self, references: Iterable[_Outputs]) -> tuple[Variable, ...]: ...

    def explain(self, feeds: Mapping[Any, Any] | None, *outputs: _Outputs, training: bool = False) -> Plan:
        """The rewrites, kernels, FLOPs and memory of the program that `output` runs for these arguments.

        With no outputs, it is the step that `fit` takes with `feeds` as a batch. The model does not change.
        """
        return Plan(self._job(feeds, outputs, training))

    def profile(
        self, feeds: Mapping[Any, Any] | None, *outputs: _Outputs, training: bool = False, runs: int = 10
    ) -> Profile:
        """Run what `explain` describes `runs` times, timing ops and kernels. The model does not change."""
        require_count("runs", runs)
        return Profile(self._job(feeds, outputs, training), runs)

    @property
    def compilations(self) -> list[Compilation]:
        """What has been compiled for this model so far, in order, with the seconds and the reason."""
        return list(self._session.log.records)

    def _job(self, feeds: Mapping[Any, Any] | None, outputs: Sequence[_Outputs], training: bool) -> Job:
        if variables := self._resolve(outputs):
            return output_job(self._session, feeds, variables, training)
        return training_job(self._session, self._training, feeds)
