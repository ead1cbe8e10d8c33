//! Lookups of neutron cross-sections through a unionized energy grid, in the manner of XSBench.

use serde_json::{Value, json};

use crate::check::{Checksum, ensure};
use crate::data::{Data, reserved};
use crate::parse_count;
use crate::phases::{Phase, Phases};
use crate::random::{Permutation, Random};

/// The shape of XSBench's small reactor: its nuclides, and for each material how many of them it
/// holds and its weight among the lookups.
const NUCLIDES: usize = 68;
const MATERIALS: [(usize, usize); 12] = [
    (34, 140),
    (5, 52),
    (4, 275),
    (4, 134),
    (27, 154),
    (21, 64),
    (21, 66),
    (21, 55),
    (21, 8),
    (21, 15),
    (9, 25),
    (9, 13),
];
const BYTES_PER_POINT: usize = size_of::<Point>() + size_of::<f64>() + size_of::<IndexRow>();
const BYTES_PER_DEFAULT_LOOKUP: u64 = 64;
const LOOKUPS_PER_CHECK: u64 = 128;

/// Total, elastic, absorption, fission and neutron production.
type Sections = [f64; 5];
/// For each nuclide, its last point at or below an energy.
type IndexRow = [u32; NUCLIDES];

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    data: Data,
    /// Number of lookups [default: one for each 64 bytes]
    #[arg(long, value_parser = parse_count)]
    lookups: Option<u64>,
}

struct Point {
    energy: f64,
    sections: Sections,
}

struct Reactor {
    points_per_nuclide: usize,
    /// Each nuclide's grid rises from energy 0 to 1.
    points: Vec<Point>,
    /// The energies of all nuclides in order, and a row of the index for each.
    energies: Vec<f64>,
    index: Vec<IndexRow>,
    /// Nuclides and their concentrations.
    materials: Vec<Vec<(usize, f64)>>,
    /// Each material as often as its weight.
    lottery: Vec<u8>,
}

pub fn run(options: &Options, phases: &mut Phases) -> Result<Value, String> {
    let mut random = options.data.random();
    let reactor = Reactor::new(options.data.count(NUCLIDES * BYTES_PER_POINT), &mut random)?;
    let lookups = options.lookups.unwrap_or(options.data.size / BYTES_PER_DEFAULT_LOOKUP);

    phases.enter(Phase::Work);
    let (total, sampled) = reactor.look_up_many(lookups, random.clone());

    phases.enter(Phase::Check);
    reactor.check(lookups, random, sampled)?;
    Ok(json!({
        "workload": "xs",
        "nuclides": NUCLIDES,
        "points_per_nuclide": reactor.points_per_nuclide,
        "lookups": lookups,
        "sum": total,
        "checksum": sampled.to_string(),
    }))
}

impl Reactor {
    fn new(points_per_nuclide: usize, random: &mut Random) -> Result<Self, String> {
        let count = NUCLIDES * points_per_nuclide;
        let (index, mut energies, mut points) =
            (reserved(count)?, reserved(count)?, reserved::<Point>(count)?);
        for nuclide in 0..NUCLIDES {
            let mut energy = 0.0;
            for _ in 0..points_per_nuclide {
                points.push(Point { energy, sections: std::array::from_fn(|_| random.fraction()) });
                energy += 0.01 + random.fraction();
            }
            let grid = &mut points[nuclide * points_per_nuclide..];
            let highest = grid[points_per_nuclide - 1].energy;
            grid.iter_mut().for_each(|point| point.energy /= highest);
        }
        energies.extend(points.iter().map(|point| point.energy));
        energies.sort_unstable_by_key(|energy| energy.to_bits());

        let materials = Vec::from(MATERIALS.map(|(nuclides, _)| {
            let order = Permutation::new(NUCLIDES, random);
            (0..nuclides).map(|at| (order.at(at), random.fraction())).collect()
        }));
        let lottery = (0..).zip(MATERIALS).flat_map(|(at, (_, weight))| [at].repeat(weight));
        let lottery = lottery.collect();
        let mut reactor = Self { points_per_nuclide, points, energies, index, materials, lottery };
        reactor.fill_index();
        Ok(reactor)
    }

    fn fill_index(&mut self) {
        let mut row = [0; NUCLIDES];
        let mut next_energies: [f64; NUCLIDES] = std::array::from_fn(|at| self.grid(at)[1].energy);
        for &energy in &self.energies {
            for (nuclide, next) in next_energies.iter_mut().enumerate() {
                // No lookup has energy 1, and the last point begins no interval.
                if *next <= energy && energy < 1.0 {
                    row[nuclide] += 1;
                    *next = self.grid(nuclide)[row[nuclide] as usize + 1].energy;
                }
            }
            self.index.push(row);
        }
    }

    fn grid(&self, nuclide: usize) -> &[Point] {
        &self.points[nuclide * self.points_per_nuclide..][..self.points_per_nuclide]
    }

    /// An energy and a material.
    fn draw(&self, random: &mut Random) -> (f64, usize) {
        (random.fraction(), self.lottery[random.below(self.lottery.len())].into())
    }

    /// Adds up a material's nuclides, each interpolated from the point that `below` finds.
    fn interpolate(
        &self,
        energy: f64,
        material: usize,
        below: impl Fn(usize) -> usize,
    ) -> Sections {
        let mut sums = Sections::default();
        for &(nuclide, concentration) in &self.materials[material] {
            let (grid, at) = (self.grid(nuclide), below(nuclide));
            let (low, high) = (&grid[at], &grid[at + 1]);
            let part = (energy - low.energy) / (high.energy - low.energy);
            for ((sum, low), high) in sums.iter_mut().zip(low.sections).zip(high.sections) {
                *sum += concentration * (low + part * (high - low));
            }
        }
        sums
    }

    /// Returns the sum of all results, and a checksum of those that `check` repeats.
    fn look_up_many(&self, lookups: u64, mut random: Random) -> (f64, Checksum) {
        let (mut total, mut sampled) = (0.0, Checksum::default());
        for lookup in 0..lookups {
            let (energy, material) = self.draw(&mut random);
            let row = &self.index[self.energies.partition_point(|&at| at <= energy) - 1];
            let sections = self.interpolate(energy, material, |nuclide| row[nuclide] as usize);
            total += sections.iter().sum::<f64>();
            if lookup % LOOKUPS_PER_CHECK == 0 {
                sampled.add_floats(&sections);
            }
        }
        (total, sampled)
    }

    /// Searches each nuclide's own grid, without the unionized grid or its index.
    fn check(&self, lookups: u64, mut random: Random, sampled: Checksum) -> Result<(), String> {
        let mut expected = Checksum::default();
        for lookup in 0..lookups {
            let (energy, material) = self.draw(&mut random);
            if lookup % LOOKUPS_PER_CHECK == 0 {
                expected.add_floats(&self.interpolate(energy, material, |nuclide| {
                    self.grid(nuclide).partition_point(|point| point.energy <= energy) - 1
                }));
            }
        }
        ensure(sampled == expected, "a lookup differs from a search of the nuclides' own grids")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_check_finds_an_index_that_is_one_row_off() {
        let mut random = Random::new(1);
        let mut reactor = Reactor::new(5, &mut random).unwrap();
        let check = |reactor: &Reactor| {
            let (_, sampled) = reactor.look_up_many(4000, random.clone());
            reactor.check(4000, random.clone(), sampled)
        };
        check(&reactor).unwrap();
        reactor.index.rotate_right(1);
        assert!(check(&reactor).is_err());
    }
}
