"""Reads the training configuration, which Java stores as JSON."""

import json
from collections.abc import Callable, Mapping
from typing import Any

from samediff import training
from samediff.core.errors import FileFormatError, SameDiffError, warn
from samediff.interop.mappings import Unsupported, chosen
from samediff.model import SameDiff
from samediff.training.schedules import Rate

_ADAM = "beta1 beta2 epsilon"
# For each of Java's classes: ours, and Java's fields in the order of our arguments. The rate comes before.
_UPDATERS: dict[str, tuple[Callable[..., training.Updater], str]] = {
    "Sgd": (training.Sgd, ""),
    "NoOp": (training.Sgd, ""),  # it passes the gradient on as the update
    "Nesterovs": (training.Nesterovs, "momentum"),
    "Adam": (training.Adam, _ADAM),
    "AdaMax": (training.AdaMax, _ADAM),
    "AdaBelief": (training.AdaBelief, _ADAM),
    "AMSGrad": (training.AMSGrad, _ADAM),
    "Nadam": (training.Nadam, _ADAM),
    "AdaGrad": (training.AdaGrad, "epsilon"),
    "AdaDelta": (training.AdaDelta, "rho epsilon"),
    "RmsProp": (training.RmsProp, "rmsDecay epsilon"),
}
_SCHEDULES: dict[str, tuple[Callable[..., training.Schedule], str]] = {
    "ExponentialSchedule": (training.ExponentialSchedule, "initialValue gamma"),
    "InverseSchedule": (training.InverseSchedule, "initialValue gamma power"),
    "PolySchedule": (training.PolySchedule, "initialValue maxIter power"),
    "SigmoidSchedule": (training.SigmoidSchedule, "initialValue gamma stepSize"),
    "StepSchedule": (training.StepSchedule, "initialValue decayRate step"),
    "MapSchedule": (training.MapSchedule, "values"),
    "RampSchedule": (training.RampSchedule, "baseSchedule numIter"),
    "CycleSchedule": (
        training.CycleSchedule,
        "initialLearningRate maxLearningRate cycleLength annealingLength annealingDecay",
    ),
}
# Our setting, and Java's field.
_PENALTIES = {
    "L1Regularization": ("l1", "l1"),
    "L2Regularization": ("l2", "l2"),
    "WeightDecay": ("weight_decay", "coeff"),
}


def configure(sd: SameDiff, text: str) -> list[str]:
    """Give the graph the configuration in `text`, and give the losses that it names.

    One that cannot be carried over is no reason to refuse the model, which can still predict.
    """
    try:
        settings = dict(json.loads(text))
        losses = list(map(str, settings.get("lossVariables") or ()))
    except (ValueError, TypeError, RecursionError):
        raise FileFormatError("The file is damaged: its training configuration is no JSON object.") from None
    try:
        config = _config(settings)
        counts = [max(0, int(settings.get(key, 0))) for key in ("iterationCount", "epochCount")]
        sd.set_training_config(config)
    except (
        Unsupported,
        SameDiffError,
        LookupError,
        TypeError,
        ValueError,
        AttributeError,
        OverflowError,
    ) as error:
        cause = f"it lacks {error}" if type(error) is KeyError else error
        warn(f"The training configuration is left out ({cause}). To train, call sd.set_training_config.")
    else:
        sd._training.begin_run()
        sd._training.updates, sd._training.epochs = counts  # where its schedules have come to
    return losses


def _config(settings: Mapping[str, Any]) -> training.TrainingConfig:
    updater, penalties = _updater(settings["updater"]), dict[str, Any]()
    for penalty in settings.get("regularization") or ():
        setting, field = chosen("regularization", _class_of(penalty), _PENALTIES)
        if setting in penalties:
            raise Unsupported(f"it has two of {_class_of(penalty)}")
        value = _rate(penalty[field])
        if not penalty.get("applyLR", True):  # ours is always multiplied by the learning rate
            if callable(value) or callable(updater.learning_rate) or not updater.learning_rate:
                raise Unsupported("its weight decay ignores a learning rate that is not constant")
            value /= updater.learning_rate
        penalties[setting] = value
    return training.TrainingConfig(
        updater,
        maximize=not settings.get("minimize", True),
        features=settings.get("dataSetFeatureMapping") or (),
        labels=settings.get("dataSetLabelMapping") or (),
        **penalties,
    )


def _updater(settings: Mapping[str, Any]) -> training.Updater:
    updater, fields = chosen("updater", _class_of(settings), _UPDATERS)
    if settings.get("momentumISchedule"):
        raise Unsupported("its momentum has a schedule")
    schedule = settings.get("learningRateSchedule")
    rate = _rate(schedule) if schedule else settings.get("learningRate", 1.0)
    return updater(rate, *(settings[field] for field in fields.split()))


def _rate(settings: Mapping[str, Any]) -> Rate:
    if _class_of(settings) == "FixedSchedule":
        return float(settings["value"])
    schedule, fields = chosen("schedule", _class_of(settings), _SCHEDULES)
    per = "epoch" if settings.get("scheduleType") == "EPOCH" else "step"
    return schedule(*(_argument(field, settings[field]) for field in fields.split()), per=per)


def _argument(field: str, value: Any) -> Any:
    if field == "baseSchedule":
        return _rate(value)
    return int(value) if field == "step" and value == int(value) else value  # Java keeps it as a double


def _class_of(settings: Mapping[str, Any]) -> str:
    return str(settings["@class"]).rpartition(".")[2]
