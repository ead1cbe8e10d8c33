"""The split of huge pages and cores, against trying every split."""

import random
from itertools import product

import numpy as np
import pytest

from pagelab import PagelabError
from pagelab.advice.curve import Options
from pagelab.advice.split import Claimant, Cores, split_budget


def random_claimant(name, generator):
    """Its curve need be neither convex nor falling, and its runtime is of any magnitude."""
    pages = [0, *sorted(generator.sample(range(1, 10), generator.randint(0, 4)))]
    scale = 10 ** generator.uniform(-2, 3)
    runtimes, energies = ([scale * generator.uniform(0.5, 1) for _ in pages] for _ in range(2))
    cores = [
        Cores(count, generator.uniform(1 / count, 1.2), generator.uniform(0.7, 1.3))
        for count in range(1, generator.randint(2, 4))
    ]
    return Claimant(name, Options(pages, runtimes, energies, generator.random() < 0.8), cores)


def every_choice(claimant, pages, cores):
    options = claimant.options
    counts = range(options.pages[-1] + 1) if options.is_divisible else options.pages
    return {
        (count, each.count): (
            np.interp(count, options.pages, options.runtimes) * each.runtime,
            np.interp(count, options.pages, options.energies) * each.energy,
        )
        for count in counts
        for each in claimant.cores
        if count <= pages and each.count <= cores
    }


@pytest.mark.parametrize("objective", ["time", "slowdown", "energy"])
def test_the_split_equals_brute_force(objective):
    for seed in range(25):
        generator = random.Random(f"{objective}{seed}")
        claimants = [random_claimant(str(at), generator) for at in range(generator.randint(1, 3))]
        pages, cores = generator.randint(1, 14), len(claimants) + generator.randint(0, 4)
        choices = [every_choice(claimant, pages, cores) for claimant in claimants]
        alone = [min(runtime for runtime, _ in each.values()) for each in choices]
        costs = {}
        for split in product(*choices):
            if sum(it[0] for it in split) <= pages and sum(it[1] for it in split) <= cores:
                times, joules = zip(*map(dict.get, choices, split), strict=True)
                worst = max(time / best for time, best in zip(times, alone, strict=True))
                costs[split] = {"time": sum(times), "slowdown": worst, "energy": sum(joules)}

        found = split_budget(claimants, pages, cores, objective)
        ours = costs[tuple((share.huge_pages, share.cores) for share in found.shares)]
        least = min(cost[objective] for cost in costs.values())
        assert ours[objective] == pytest.approx(least, rel=1e-7), seed
        equals = [it["time"] for it in costs.values() if it[objective] <= least * (1 + 1e-12)]
        assert ours["time"] <= min(equals) * (1 + 1e-7), seed
        assert [found.total_time, found.worst_slowdown, found.total_energy] == pytest.approx(
            list(ours.values())
        )


def test_pages_and_cores_that_gain_nothing_are_left_over():
    plateau = Options([0, 1000, 500_000], [9.0, 5.0, 5.0], None, is_divisible=True)
    cores = [Cores(1, 1.0), Cores(2, 0.6), Cores(3, 0.6)]
    split = split_budget([Claimant("a", plateau, cores)], 400_000, 8, "time")
    assert (split.shares[0].huge_pages, split.shares[0].cores) == (1000, 2)
    assert split.total_energy is None


def test_a_short_program_is_not_lost_beside_a_long_one():
    long = Claimant("long", Options([0, 10], [9e4, 8e4], None, True), [Cores(1)])
    short = Claimant("short", Options([0, 1000], [0.02, 0.01], None, True), [Cores(1)])
    split = split_budget([long, short], 510, None, "time")
    assert [share.huge_pages for share in split.shares] == [10, 500]


def test_too_few_cores_are_refused():
    claimant = Claimant("a", Options([0], [1.0], None, False), [Cores(2)])
    with pytest.raises(PagelabError, match="at least 4 cores"):
        split_budget([claimant, claimant], None, 3, "time")
