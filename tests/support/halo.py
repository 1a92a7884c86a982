"""A periodic 3-D grid of ranks, through which a stall spreads from rank 1."""


def _sides(size):
    side = 1 << (size.bit_length() - 1) // 3
    return side, side, size // side // side


def _cell(rank, size):
    x, y, _ = _sides(size)
    return rank % x, rank // x % y, rank // x // y


def _neighbours(rank, size):
    sides, cell = _sides(size), _cell(rank, size)
    strides = (1, sides[0], sides[0] * sides[1])
    return [
        rank + ((cell[axis] + step) % sides[axis] - cell[axis]) * strides[axis]
        for axis in range(3)
        for step in (-1, 1)
    ]


def nearer_to_bad_rank(rank, size):
    """The neighbours that a rank waits for: the stall spreads one step each time step."""
    sides, bad = _sides(size), _cell(1, size)

    def distance(other):
        apart = (abs(a - b) for a, b in zip(_cell(other, size), bad, strict=True))
        return sum(min(gap, side - gap) for gap, side in zip(apart, sides, strict=True))

    own = distance(rank)
    return [other for other in _neighbours(rank, size) if distance(other) < own]
