"""`sd.layers`: methods that make a layer's variables and apply its ops."""

from samediff.layers.feedforward import FeedForwardLayers
from samediff.layers.normalization import NormalizationLayers
from samediff.layers.sequences import SequenceLayers


class Layers(FeedForwardLayers, NormalizationLayers, SequenceLayers):
    """`sd.layers`. A layer named "fc" has the output "fc" and variables such as "fc/weights".

    Variables take the float dtype of the input. `activation` is the name of an `sd.nn` activation, or a
    function of a variable.
    """
