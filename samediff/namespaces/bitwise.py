"""The methods of `sd.bitwise`."""

from samediff.namespaces.binding import Namespace, method
from samediff.ops.catalogue import bits


class Bitwise(Namespace):
    """`sd.bitwise`: the bits of integers."""

    # Comparing bits
    and_ = method(bits.BitwiseAnd)
    or_ = method(bits.BitwiseOr)
    xor = method(bits.BitwiseXor)
    not_ = method(bits.BitwiseNot)
    bits_hamming_distance = method(bits.BitsHammingDistance)

    # Reading bits as another dtype
    bitcast = method(bits.Bitcast)

    # Shifts and rotations
    left_shift = method(bits.LeftShift)
    bit_shift = method(bits.LeftShift)
    right_shift = method(bits.RightShift)
    bit_shift_right = method(bits.RightShift)
    left_shift_cyclic = method(bits.LeftShiftCyclic)
    bit_rotl = method(bits.LeftShiftCyclic)
    right_shift_cyclic = method(bits.RightShiftCyclic)
    bit_rotr = method(bits.RightShiftCyclic)
