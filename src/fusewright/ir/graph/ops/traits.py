"""What passes know of an op besides its shape. Each trait is the set of opcodes whose rows in the table name it."""

Trait = set[str]

EFFECTFUL = Trait()  # it may have to run though its result is unused

# Each element of the result comes from the operands' at its position, and the operands may be scalars.
ELEMENTWISE = Trait()
POINTWISE = Trait()  # those, and the ops that are so once rewrites have expanded their other forms
CHEAP = Trait()  # an element takes about one instruction
COMMUTATIVE = Trait()  # and associative, but for rounding: terms may be combined in any order

# How a kernel comes by the result. Any other op has loops of its own, or is expanded by rewrites.
VIEWS = Trait()  # it only changes the index
CHOOSERS = Trait()  # the index, or an operand, decides where each element comes from
UPDATES = Trait()  # it is its first operands, changed in some places
GIVEN = Trait()  # it comes with a buffer
STEPS = Trait()  # no kernel computes it: it takes its operands' buffers whole

COLLECTIVES = Trait()  # the devices of a group all take part
EXCHANGES = Trait()  # what rewrites leave of the ops between devices, which only moves bytes
