//! A key-value store: a chained hash table whose items come from malloc, one by one.

use std::collections::TryReserveError;
use std::hint::black_box;

use serde_json::{Value, json};

use crate::check::{Checksum, ensure};
use crate::data::{Data, generated, no_memory, reserved};
use crate::parse_count;
use crate::phases::{Phase, Phases};
use crate::random::{Random, mix, scale};

const VALUE_WORDS: usize = 13;
/// Nine keys in ten have an item, with malloc's header. Each has a bucket, and a word in the check.
const BYTES_PER_KEY: usize = (size_of::<Item>() + 8) * 9 / 10 + 8 + 8;
const DEFAULT_REQUESTS_PER_KEY: u64 = 6;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    data: Data,
    /// Number of requests [default: six for each key]
    #[arg(long, value_parser = parse_count)]
    requests: Option<u64>,
}

/// An array of one, because only that kind of box can be allocated without aborting on failure.
type Link = Option<Box<[Item; 1]>>;

struct Item {
    key: usize,
    next: Link,
    value: [u64; VALUE_WORDS],
}

struct Table {
    buckets: Vec<Link>,
}

enum Request {
    Get,
    /// Every word of the value is this one, which is never 0.
    Put(u64),
    Delete,
}

/// What the clients saw.
#[derive(Default, PartialEq)]
struct Replies {
    hits: u64,
    checksum: Checksum,
}

pub fn run(options: &Options, phases: &mut Phases) -> Result<Value, String> {
    let (keys, size) = (options.data.count(BYTES_PER_KEY), options.data.size as usize);
    let requests = options.requests.unwrap_or(DEFAULT_REQUESTS_PER_KEY * keys as u64);
    // The kernel refuses one allocation beyond the machine's memory, but never many small ones.
    drop(black_box(reserved::<u8>(size)?));
    let mut table = Table { buckets: generated(keys, |_| None)? };

    let served = table.load().and_then(|()| {
        phases.enter(Phase::Work);
        table.serve(requests, options.data.random())
    });
    let Ok(replies) = served else {
        // The message needs memory too.
        drop(table);
        return Err(no_memory(size));
    };

    phases.enter(Phase::Check);
    // Freeing the items one by one would take as long as a request for each.
    std::mem::forget(table);
    check(keys, requests, options.data.random(), &replies)?;
    Ok(json!({
        "workload": "store",
        "keys": keys,
        "requests": requests,
        "hits": replies.hits,
        "checksum": replies.checksum.to_string(),
    }))
}

/// Nine keys in ten start with a value, and nine puts for each delete keep it so.
fn first_word(key: usize) -> u64 {
    if key.is_multiple_of(10) { 0 } else { key as u64 }
}

fn draw(keys: usize, random: &mut Random) -> (usize, Request) {
    let (key, word) = (random.below(keys), random.word());
    match scale(word, 100) {
        0 => (key, Request::Delete),
        1..10 => (key, Request::Put(word)),
        _ => (key, Request::Get),
    }
}

impl Replies {
    fn add(&mut self, sum_of_value: u64) {
        self.hits += 1;
        self.checksum.add(sum_of_value);
    }
}

impl Table {
    /// The link that holds the key's item, or else the empty one that ends its chain.
    fn find(&mut self, key: usize) -> &mut Link {
        let bucket = scale(mix(key as u64), self.buckets.len());
        let mut link = &mut self.buckets[bucket];
        while link.as_ref().is_some_and(|item| item[0].key != key) {
            let Some(item) = link else { unreachable!() };
            link = &mut item[0].next;
        }
        link
    }

    fn put(&mut self, key: usize, word: u64) -> Result<(), TryReserveError> {
        let value = [word; VALUE_WORDS];
        match self.find(key) {
            Some(item) => item[0].value = value,
            end => {
                let mut item = Vec::new();
                item.try_reserve_exact(1)?;
                item.push(Item { key, next: None, value });
                *end = item.try_into().ok();
            }
        }
        Ok(())
    }

    fn load(&mut self) -> Result<(), TryReserveError> {
        let mut present = (0..self.buckets.len()).filter(|&key| first_word(key) != 0);
        present.try_for_each(|key| self.put(key, first_word(key)))
    }

    fn serve(&mut self, requests: u64, mut random: Random) -> Result<Replies, TryReserveError> {
        let mut replies = Replies::default();
        for _ in 0..requests {
            match draw(self.buckets.len(), &mut random) {
                (key, Request::Get) => {
                    if let Some(item) = self.find(key) {
                        replies.add(item[0].value.into_iter().fold(0, u64::wrapping_add));
                    }
                }
                (key, Request::Put(word)) => self.put(key, word)?,
                (key, Request::Delete) => {
                    let link = self.find(key);
                    *link = link.take().and_then(|mut item| item[0].next.take());
                }
            }
        }
        Ok(replies)
    }
}

/// Replays the requests on a plain array with a word for each key.
fn check(keys: usize, requests: u64, mut random: Random, replies: &Replies) -> Result<(), String> {
    let mut words = generated(keys, first_word)?;
    let mut expected = Replies::default();
    for _ in 0..requests {
        match draw(keys, &mut random) {
            (key, Request::Get) if words[key] == 0 => {}
            (key, Request::Get) => expected.add(words[key].wrapping_mul(VALUE_WORDS as u64)),
            (key, Request::Put(word)) => words[key] = word,
            (key, Request::Delete) => words[key] = 0,
        }
    }
    ensure(*replies == expected, "a reply differs from what was stored")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check_after(damage: impl Fn(&mut Table)) -> Result<(), String> {
        let mut table = Table { buckets: generated(100, |_| None)? };
        table.load().unwrap();
        damage(&mut table);
        check(100, 5000, Random::new(1), &table.serve(5000, Random::new(1)).unwrap())
    }

    #[test]
    fn the_check_finds_a_lost_a_changed_and_an_invented_item() {
        check_after(|_| ()).unwrap();
        assert!(check_after(|table| *table.find(7) = None).is_err());
        assert!(check_after(|table| table.find(7).as_mut().unwrap()[0].value[12] ^= 1).is_err());
        assert!(check_after(|table| table.put(10, 1).unwrap()).is_err());
    }
}
