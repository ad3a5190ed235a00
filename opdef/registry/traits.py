"""What ops mean, for code that works in every dialect. The facts files say which ops have each trait."""

from typing import Literal, get_args

# An entry `Op` gives the trait to all of the op's inputs, and `Op:slot` to that input alone.
Trait = Literal[
    "elementwise",  # each element of the result comes from the elements at that place, after broadcasting
    "commutative",  # the order of its two operands does not change the result
    "layout",  # it moves, copies, repeats or drops the input's elements, and computes nothing
    "selects",  # an element of the result may be one of the input's, as in a maximum or a nearest resize
    "copy",  # its result is its input
    "cast",  # it converts the input to another dtype
    "constant",  # its result stands in its attributes
    "reads_shape",  # only the input's shape and dtype matter
    "step",  # the result jumps, so rounding in the input can change it by a whole step
    "picks",  # it picks among the input's elements, and the indices that it also gives are a step
    "singular",  # the result is infinite or undefined at some input, usually 0, or steep without bound
    "divisor",  # the input divides another
    "indices",  # the input holds positions
    "indexed",  # the input that those positions point into
    "reduction",  # it combines the elements along some axes
    "convolution",  # the input is the filter
    "product",  # it is a matrix product
    "normalization",  # it scales by statistics or by stored values for each channel
    "quantize",
    "dequantize",
    "negation",  # logical not
    "condition",  # the input chooses a branch
    "loop",  # it runs its block any number of times
    "may_skip",  # it leaves its results undefined when its block does not run
]
TRAITS: tuple[Trait, ...] = get_args(Trait)
