"""The methods of `sd.random`."""

from samediff.namespaces.binding import Namespace, method
from samediff.ops.catalogue import discrete, distributions


class Random(Namespace):
    """`sd.random`: random draws, which are new in each call and follow from the graph's seed."""

    # Continuous
    uniform = method(distributions.Uniform)
    normal = method(distributions.Normal)
    log_normal = method(distributions.LogNormal)
    normal_truncated = method(distributions.NormalTruncated)
    exponential = method(distributions.Exponential)
    gamma = method(distributions.Gamma)

    # Discrete
    bernoulli = method(discrete.Bernoulli)
    binomial = method(discrete.Binomial)
    poisson = method(discrete.Poisson)
    integers = method(discrete.Integers)
    categorical = method(discrete.Categorical)
    shuffle = method(discrete.Shuffle)
