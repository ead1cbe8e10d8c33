"""The benchmarks' inputs drawn anew from their seeds, and solved by NumPy, SciPy or a dict.

Each function takes the result's sizes and returns the fields that it can tell.
"""

import numpy as np
from scipy.sparse.csgraph import shortest_path

MASK = (1 << 64) - 1
MULTIPLIER = 0xBF58476D1CE4E5B9
GRAPH500_QUADRANTS = [(0, 0)] * 57 + [(0, 1)] * 19 + [(1, 0)] * 19 + [(1, 1)] * 5
XSBENCH_NUCLIDES = [34, 5, 4, 4, 27, 21, 21, 21, 21, 21, 9, 9]
XSBENCH_WEIGHTS = [140, 52, 275, 134, 154, 64, 66, 55, 8, 15, 25, 13]


def mix(word):
    word = (word ^ word >> 30) * MULTIPLIER & MASK
    word = (word ^ word >> 27) * 0x94D049BB133111EB & MASK
    return word ^ word >> 31


def checksum(words):
    state = 0
    for word in words:
        state = mix(state + word & MASK) + 1 & MASK
    return f"{state:016x}"


class SplitMix:
    def __init__(self, seed):
        self.state = seed

    def word(self):
        self.state = self.state + 0x9E3779B97F4A7C15 & MASK
        return mix(self.state)

    def below(self, limit):
        return self.word() * limit >> 64

    def fraction(self):
        return (self.word() >> 11) / (1 << 53)

    def order(self, length):
        bits, keys = (length - 1).bit_length(), [self.word() for _ in range(3)]

        def shuffled(value):
            for key in keys:
                value = (value ^ key) * MULTIPLIER % (1 << bits)
                value ^= value >> (bits + 1) // 2
            return value if value < length else shuffled(value)

        order = [shuffled(position) for position in range(length)]
        assert sorted(order) == list(range(length))
        return order


def kronecker(result, random):
    """The adjacency matrix. Each decimal pair of a word's fraction chooses a quadrant."""
    vertices = result["vertices"]
    levels = (vertices - 1).bit_length()
    labels, draws = random.order(1 << levels), SplitMix(random.word())
    matrix = np.zeros((vertices, vertices))
    for _ in range(result["edges"]):
        digits = "".join(f"{draws.below(100**6):012}" for _ in range(0, levels, 6))
        row = column = 0
        for at in range(0, len(digits), 2):
            down, right = GRAPH500_QUADRANTS[int(digits[at : at + 2])]
            row, column = 2 * row + down, 2 * column + right
        matrix[tuple(labels[end % len(labels)] * vertices >> levels for end in (row, column))] += 1
    return matrix + matrix.T


def bfs(result, random):
    depths = shortest_path(kronecker(result, random), unweighted=True, indices=result["last_root"])
    reached = depths[np.isfinite(depths)]
    assert len(reached) > result["vertices"] / 2
    return {"reached": len(reached), "last_depth_sum": reached.sum()}


def pagerank(result, random):
    links = kronecker(result, random)
    links[:, links.sum(axis=0) == 0] = 1
    step = 0.85 * links / links.sum(axis=0) + 0.15 / len(links)
    ranks = np.full(len(links), 1 / len(links))
    for _ in range(result["iterations"]):
        ranks = step @ ranks
    return {"top_vertex": ranks.argmax(), "top_rank": ranks.max()}


def xs(result, random):
    grids = []
    for _ in range(result["nuclides"]):
        draws = [random.fraction() for _ in range(6 * result["points_per_nuclide"])]
        points = np.reshape(draws, (-1, 6))
        energies = np.cumsum([0, *(0.01 + points[:-1, 5])])
        grids.append((energies / energies[-1], points[:, :5].sum(axis=1)))
    materials = [
        [(nuclide, random.fraction()) for nuclide in random.order(len(grids))[:count]]
        for count in XSBENCH_NUCLIDES
    ]
    lottery = np.repeat(range(len(materials)), XSBENCH_WEIGHTS)
    total = 0
    for _ in range(result["lookups"]):
        energy, material = random.fraction(), materials[lottery[random.below(len(lottery))]]
        total += sum(share * np.interp(energy, *grids[nuclide]) for nuclide, share in material)
    return {"sum": total}


def cg(result, random):
    rows, draws = result["rows"], SplitMix(random.word())
    weights = np.zeros((rows, rows))
    for _ in range((result["entries"] - rows) // 2):
        weights[draws.below(rows), draws.below(rows)] += draws.fraction()
    weights = weights + weights.T
    sides = [[random.fraction() - 0.5 for _ in range(rows)] for _ in range(result["solves"])]
    solution = np.linalg.solve(np.diag(1 + weights.sum(axis=0)) - weights, sides[-1])
    return {"last_norm": np.linalg.norm(solution)}


def chase(result, random):
    return {"last_node": random.order(result["nodes"])[result["steps"] % result["nodes"]]}


def store(result, random):
    table, replies = {key: key for key in range(result["keys"]) if key % 10}, []
    for _ in range(result["requests"]):
        key, word = random.below(result["keys"]), random.word()
        if (percentile := word * 100 >> 64) == 0:
            table.pop(key, None)
        elif percentile < 10:
            table[key] = word
        elif key in table:
            replies.append(13 * table[key])
    return {"hits": len(replies), "checksum": checksum(replies)}


def hog(result, random):
    pages = [[random.word() for _ in range(512)] for _ in range(result["bytes"] // 4096)]
    swept = (page[mix(number) * 512 >> 64] for number, page in enumerate(pages))
    return {"checksum": checksum(word + result["sweeps"] for word in swept)}
