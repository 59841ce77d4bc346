"""The methods of `sd.math`."""

from samediff.namespaces.binding import Namespace, method
from samediff.ops.catalogue import (
    activations,
    binary,
    bits,
    conditions,
    creation,
    determinants,
    diagonals,
    distances,
    incomplete,
    indexing,
    linalg,
    merging,
    reductions,
    selection,
    solvers,
    special,
    statistics,
    trigonometry,
    unary,
)


class Math(Namespace):
    """`sd.math`: arithmetic, logic, elementary and special functions, statistics and distances."""

    # Arithmetic
    add = method(binary.Add)
    sub = method(binary.Sub)
    mul = method(binary.Mul)
    div = method(binary.Div)
    rsub = method(binary.Rsub)
    rdiv = method(binary.Rdiv)
    floor_div = method(binary.FloorDiv)
    mod = method(binary.Mod)
    floor_mod = method(binary.Mod)
    fmod = method(binary.Fmod)
    max = method(binary.Maximum)
    min = method(binary.Minimum)
    squared_difference = method(binary.SquaredDifference)
    neg = method(unary.Neg)
    abs = method(unary.Abs)
    sign = method(unary.Sign)
    reciprocal = method(unary.Reciprocal)

    # Powers and logarithms
    pow = method(binary.Pow)
    square = method(unary.Square)
    cube = method(unary.Cube)
    sqrt = method(unary.Sqrt)
    rsqrt = method(unary.Rsqrt)
    exp = method(unary.Exp)
    expm1 = method(unary.Expm1)
    log = method(unary.Log)
    log1p = method(unary.Log1p)
    log2 = method(unary.Log2)
    log10 = method(unary.Log10)
    logaddexp = method(special.Logaddexp)
    xlogy = method(special.Xlogy)

    # Trigonometric and hyperbolic functions
    sin = method(trigonometry.Sin)
    cos = method(trigonometry.Cos)
    tan = method(trigonometry.Tan)
    asin = method(trigonometry.Asin)
    acos = method(trigonometry.Acos)
    atan = method(trigonometry.Atan)
    atan2 = method(trigonometry.Atan2)
    hypot = method(trigonometry.Hypot)
    sinh = method(trigonometry.Sinh)
    cosh = method(trigonometry.Cosh)
    tanh = method(unary.Tanh)
    asinh = method(trigonometry.Asinh)
    acosh = method(trigonometry.Acosh)
    atanh = method(trigonometry.Atanh)
    rational_tanh = method(activations.RationalTanh)
    rectified_tanh = method(activations.RectifiedTanh)

    # Special functions
    erf = method(special.Erf)
    erfc = method(special.Erfc)
    erfinv = method(special.Erfinv)
    gamma = method(special.GammaFunction)
    lgamma = method(special.Lgamma)
    digamma = method(special.Digamma)
    polygamma = method(special.Polygamma)
    zeta = method(special.Zeta)
    igamma = method(incomplete.Igamma)
    igammac = method(incomplete.Igammac)
    betainc = method(incomplete.Betainc)

    # Rounding and clipping
    floor = method(unary.Floor)
    ceil = method(unary.Ceil)
    round = method(unary.Round)
    trunc = method(unary.Trunc)
    step = method(binary.Step)
    clip_by_value = method(unary.ClipByValue)
    clip_by_norm = method(statistics.ClipByNorm)
    clip_by_avg_norm = method(statistics.ClipByAvgNorm)

    # Logic and bits
    and_ = method(binary.And)
    or_ = method(binary.Or)
    xor = method(binary.Xor)
    not_ = method(binary.Not)
    bit_shift = method(bits.LeftShift)
    bit_shift_right = method(bits.RightShift)
    bit_shift_rotl = method(bits.LeftShiftCyclic)
    bit_shift_rotr = method(bits.RightShiftCyclic)

    # Testing and counting
    is_nan = method(unary.IsNan)
    is_infinite = method(unary.IsInfinite)
    is_finite = method(unary.IsFinite)
    is_max = method(conditions.IsMax)
    is_non_decreasing = method(conditions.IsNonDecreasing)
    is_strictly_increasing = method(conditions.IsStrictlyIncreasing)
    first_index = method(conditions.FirstIndex)
    last_index = method(conditions.LastIndex)
    count_nonzero = method(conditions.CountNonzero)
    count_zero = method(conditions.CountZero)
    zero_fraction = method(conditions.ZeroFraction)

    # Reductions
    sum = method(reductions.Sum)
    prod = method(reductions.Prod)
    mean = method(reductions.Mean)
    reduce_max = method(reductions.Max)
    reduce_min = method(reductions.Min)
    logsumexp = method(reductions.Logsumexp)

    # Norms and absolute values
    norm1 = method(reductions.Norm1)
    asum = method(reductions.Norm1)
    norm2 = method(reductions.Norm2)
    squared_norm = method(reductions.SquaredNorm)
    amax = method(reductions.Amax)
    reduce_amax = method(reductions.Amax)
    norm_max = method(reductions.Amax)
    amin = method(reductions.Amin)
    reduce_amin = method(reductions.Amin)
    amean = method(reductions.Amean)
    reduce_amean = method(reductions.Amean)
    iamax = method(reductions.Iamax)
    iamin = method(reductions.Iamin)

    # Statistics
    moments = method(statistics.Moments)
    normalize_moments = method(statistics.NormalizeMoments)
    standardize = method(statistics.Standardize)
    entropy = method(statistics.Entropy)
    shannon_entropy = method(statistics.ShannonEntropy)
    log_entropy = method(statistics.LogEntropy)
    confusion_matrix = method(selection.ConfusionMatrix)

    # Distances
    euclidean_distance = method(distances.EuclideanDistance)
    manhattan_distance = method(distances.ManhattanDistance)
    cosine_similarity = method(distances.CosineSimilarity)
    cosine_distance = method(distances.CosineDistance)
    hamming_distance = method(distances.HammingDistance)
    jaccard_distance = method(distances.JaccardDistance)

    # Lists of arrays
    merge_add = method(merging.MergeAdd)
    merge_avg = method(merging.MergeAvg)
    merge_max = method(merging.MergeMax)
    merge_max_index = method(merging.MergeMaxIndex)
    meshgrid = method(creation.Meshgrid)

    # Selecting
    embedding_lookup = method(indexing.EmbeddingLookup)
    list_diff = method(selection.ListDiff)

    # Matrices
    cross = method(linalg.Cross)
    eye = method(diagonals.Eye)
    diag = method(diagonals.Diag)
    diag_part = method(diagonals.DiagPart)
    set_diag = method(diagonals.SetDiag)
    trace = method(diagonals.Trace)
    matrix_determinant = method(determinants.MatrixDeterminant)
    matrix_inverse = method(solvers.MatrixInverse)
