//! The functions of the running kernel.

use std::collections::BTreeMap;

pub struct Kernel {
    /// A function lasts until the next symbol; `None` marks where code ends.
    symbols: BTreeMap<u64, Option<String>>,
    /// What to add to a sampled address to get that of this boot.
    shift: u64,
}

impl Kernel {
    /// `anchor` is a symbol and the address that it had in the sampled boot.
    pub fn read(anchor: Option<&(String, u64)>) -> Result<Self, &'static str> {
        let listing = std::fs::read_to_string("/proc/kallsyms").unwrap_or_default();
        let entries = listing.lines().filter_map(|line| {
            let mut fields = line.split_whitespace();
            let address = u64::from_str_radix(fields.next()?, 16).ok().filter(|&it| it != 0)?;
            Some((address, fields.next()?, fields.next()?, fields.next().is_some()))
        });
        let entries: Vec<_> = entries.collect();
        if entries.is_empty() {
            return Err("/proc/kallsyms hides its addresses; run as root, with \
                        kernel.kptr_restrict below 2");
        }
        let shift = match anchor {
            None => 0,
            Some((symbol, then)) => match entries.iter().find(|entry| entry.2 == symbol) {
                Some(now) if *then != 0 => now.0.wrapping_sub(*then),
                _ => return Err("the recording does not say where it was loaded; record as root"),
            },
        };
        // In another boot, modules lay elsewhere.
        let symbols = entries.into_iter().filter(|&(.., in_module)| shift == 0 || !in_module).map(
            |(address, kind, name, _)| {
                let is_code = "tTwW".contains(kind) && !matches!(name, "_etext" | "_einittext");
                (address, is_code.then(|| name.to_owned()))
            },
        );
        Ok(Self { symbols: symbols.collect(), shift })
    }

    pub fn function_at(&self, address: u64) -> Option<String> {
        /// Beyond this lies code without symbols, such as a BPF program.
        const LONGEST_FUNCTION: u64 = 128 << 10;
        let address = address.wrapping_add(self.shift);
        let (start, name) = self.symbols.range(..=address).next_back()?;
        name.clone().filter(|_| address - start < LONGEST_FUNCTION)
    }
}

pub fn has_build_id(build_id: &[u8]) -> bool {
    let notes = std::fs::read("/sys/kernel/notes").unwrap_or_default();
    !build_id.is_empty() && notes.windows(build_id.len()).any(|window| window == build_id)
}

/// A file of `/proc/sys/kernel`.
pub fn setting(name: &str) -> String {
    std::fs::read_to_string(format!("/proc/sys/kernel/{name}")).unwrap_or_default().trim().into()
}
