//! Keeps evicted blocks, for all of a run's processes.
//!
//! A blob is one allocation of just its size. malloc packs them, and joins the gaps that they
//! leave, which size classes could not as the data's compressibility changes.

mod codec;
mod spill;

use std::sync::{Mutex, OnceLock};

use pagelab_pool::PAGE;
use triomphe::ThinArc;

use self::codec::{Codec, Encoding};
use self::spill::{SECTOR, Spill};
use crate::run::Settings;
use crate::stop::{Result, Stop, describe_size};
use crate::table::BLOCK;

const PAGE_WORDS: usize = PAGE as usize / 8;
const BLOCK_WORDS: usize = BLOCK as usize / 8;
const IN_MEMORY: u32 = u32::MAX;

/// A blob finds its store here, since a pointer in each would be a tenth of the smallest.
static STORE: OnceLock<Store> = OnceLock::new();

/// In bytes, of all blobs.
#[derive(Clone, Copy, Default)]
pub struct Holdings {
    /// The blocks that they stand for, and the nonzero pages in those.
    pub blocks: u64,
    pub original: u64,
    pub compressed: u64,
    pub memory: u64,
    pub spilled: u64,
}

pub struct Store {
    limit: u64,
    spill: Option<Spill>,
    holdings: Mutex<Holdings>,
}

struct Header {
    /// A bit for each page that is not zeros.
    pages: u16,
    encoding: Encoding,
    /// The encoding's length, less one.
    last: u16,
    sector: u32,
}

/// A block's nonzero pages. Forks share it.
#[derive(Clone)]
pub struct Blob(ThinArc<Header, u8>);

pub fn open(settings: &Settings) -> Result<&'static Store> {
    let directory = settings.spill_directory.as_ref().filter(|_| settings.spill_limit > 0);
    let spill = directory.map(|it| Spill::create(it, settings.spill_limit)).transpose()?;
    Ok(STORE.get_or_init(|| Store {
        limit: settings.store_limit,
        spill,
        holdings: Mutex::default(),
    }))
}

impl Header {
    fn len(&self) -> usize {
        usize::from(self.last) + 1
    }

    fn holdings(&self) -> Holdings {
        /// The reference count, the length and malloc's own word.
        const OVERHEAD: usize = size_of::<Header>().next_multiple_of(8) + 24;
        let is_spilled = self.sector != IN_MEMORY;
        Holdings {
            blocks: BLOCK,
            original: u64::from(self.pages.count_ones()) * PAGE,
            compressed: self.len() as u64,
            memory: (OVERHEAD + if is_spilled { 0 } else { self.len() }).next_multiple_of(16)
                as u64,
            spilled: if is_spilled { u64::from(spill::sectors(self.len())) * SECTOR } else { 0 },
        }
    }
}

impl Drop for Header {
    fn drop(&mut self) {
        let store = STORE.get().expect("blobs come from the store");
        store.count(self.holdings(), u64::wrapping_sub);
        if let Some(spill) = store.spill.as_ref().filter(|_| self.sector != IN_MEMORY) {
            spill.release(self.sector, self.len());
        }
    }
}

impl Blob {
    pub fn pages(&self) -> u16 {
        self.0.header.header.pages
    }

    pub fn original_len(&self) -> u64 {
        u64::from(self.pages().count_ones()) * PAGE
    }
}

impl Store {
    pub fn holdings(&self) -> Holdings {
        *self.holdings.lock().unwrap()
    }

    fn count(&self, change: Holdings, operation: fn(u64, u64) -> u64) {
        let all = &mut *self.holdings.lock().unwrap();
        all.blocks = operation(all.blocks, change.blocks);
        all.original = operation(all.original, change.original);
        all.compressed = operation(all.compressed, change.compressed);
        all.memory = operation(all.memory, change.memory);
        all.spilled = operation(all.spilled, change.spilled);
    }

    /// What will not compress goes to the disk first. The rest goes there once memory is nearly
    /// full, since a spilled blob needs a little too.
    fn keep(&self, pages: u16, encoding: Encoding, bytes: &[u8], may_spill: bool) -> Result<Blob> {
        let used = self.holdings().memory;
        let is_crowded = used + bytes.len() as u64 > self.limit - self.limit / 8;
        let spilled = match &self.spill {
            _ if !may_spill => Err("memory that the program has locked is never spilled".into()),
            Some(spill) if encoding == Encoding::Raw || is_crowded => spill.write(bytes),
            Some(_) => Err(String::new()),
            None => Err("there is no spill file (--spill-dir, --spill-limit)".into()),
        };
        let sector = *spilled.as_ref().unwrap_or(&IN_MEMORY);
        let header = Header { pages, encoding, last: (bytes.len() - 1) as u16, sector };
        self.count(header.holdings(), u64::wrapping_add);
        if used + header.holdings().memory > self.limit {
            let limit = describe_size(self.limit);
            let disk = spilled.err().filter(|it| !it.is_empty()).map(|it| format!(", and {it}"));
            return Err(Stop::Failed(format!(
                "the store of evicted pages is full at {limit} (--store-limit){}; make more room",
                disk.unwrap_or_default()
            )));
        }
        let kept = if sector == IN_MEMORY { bytes } else { &[] };
        Ok(Blob(ThinArc::from_header_and_slice(header, kept)))
    }
}

/// One thread's way to the store. Pages are *packed* when the zero ones are left out.
pub struct Packer {
    store: &'static Store,
    codec: Codec,
    spilled: Vec<u8>,
    packed: Vec<u64>,
}

impl Packer {
    pub fn new(store: &'static Store) -> Self {
        Self { store, codec: Codec::new(), spilled: Vec::new(), packed: Vec::new() }
    }

    /// `earlier` serves again if it holds the same: comparing is cheaper than compressing, spares
    /// the disk, and keeps a fork's blobs shared.
    pub fn save(
        &mut self,
        pages: u16,
        packed: &[u64],
        earlier: Option<&Blob>,
        may_spill: bool,
    ) -> Result<Option<Blob>> {
        if pages == 0 {
            return Ok(None);
        }
        if let Some(blob) = earlier.filter(|blob| blob.pages() == pages)
            && self.load(blob)? == packed
        {
            return Ok(Some(blob.clone()));
        }
        let (encoding, bytes) = self.codec.encode(packed);
        self.store.keep(pages, encoding, bytes, may_spill).map(Some)
    }

    /// Returns its packed pages.
    pub fn load(&mut self, blob: &Blob) -> Result<&[u64]> {
        let (header, mut bytes) = (&blob.0.header.header, &blob.0.slice);
        if let Some(spill) = self.store.spill.as_ref().filter(|_| header.sector != IN_MEMORY) {
            self.spilled.resize(header.len(), 0);
            spill.read(header.sector, &mut self.spilled)?;
            bytes = &self.spilled;
        }
        self.packed.resize(BLOCK_WORDS, 0);
        let packed = &mut self.packed[..blob.original_len() as usize / 8];
        if !self.codec.decode(header.encoding, bytes, packed) {
            return Err(Stop::Failed("the spill file was damaged; check the disk".into()));
        }
        Ok(packed)
    }

    /// Fills a whole block.
    pub fn unpack(&mut self, blob: Option<&Blob>, block: &mut [u8]) -> Result {
        let (pages, packed) = match blob {
            Some(blob) => (blob.pages(), self.load(blob)?),
            None => (0, &[][..]),
        };
        let mut packed = packed.chunks_exact(PAGE_WORDS);
        for (index, page) in block.chunks_exact_mut(PAGE as usize).enumerate() {
            match (pages >> index & 1 != 0).then(|| packed.next()).flatten() {
                Some(words) => page.copy_from_slice(bytemuck::cast_slice(words)),
                None => page.fill(0),
            }
        }
        Ok(())
    }

    /// Saves a whole block.
    pub fn pack(&mut self, block: &[u8], may_spill: bool) -> Result<Option<Blob>> {
        let (mut pages, mut packed) = (0, Vec::new());
        for (index, page) in block.chunks_exact(PAGE as usize).enumerate() {
            if page.iter().any(|byte| *byte != 0) {
                pages |= 1 << index;
                packed.extend_from_slice(page);
            }
        }
        self.save(pages, &bytemuck::pod_collect_to_vec(&packed), None, may_spill)
    }
}
