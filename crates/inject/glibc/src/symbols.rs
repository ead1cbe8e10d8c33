//! Finds functions in libc itself.
//!
//! `dlsym` would find an allocator's wrappers first, and `dlopen` calls malloc.

use core::ffi::{CStr, c_char, c_int, c_void};

const DT_NULL: u64 = 0;
const DT_STRTAB: u64 = 5;
const DT_SYMTAB: u64 = 6;
const DT_GNU_HASH: u64 = 0x6fff_fef5;
const DT_VERSYM: u64 = 0x6fff_fff0;
/// Marks a version that is kept only for old programs.
const SUPERSEDED: u16 = 0x8000;

#[derive(Clone, Copy)]
pub struct Function {
    pub address: usize,
    pub len: usize,
}

#[derive(Clone, Copy)]
pub struct Libc {
    base: u64,
    names: *const c_char,
    symbols: *const libc::Elf64_Sym,
    hash_table: *const u32,
    versions: *const u16,
}

impl Libc {
    pub fn find() -> Option<Self> {
        let mut found: Option<Self> = None;
        // SAFETY: `visit` treats its argument as this option.
        unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut found).cast()) };
        found
    }

    pub fn function(&self, name: &CStr) -> Option<Function> {
        let hash = name
            .to_bytes()
            .iter()
            .fold(5381u32, |hash, byte| hash.wrapping_mul(33).wrapping_add((*byte).into()));
        // SAFETY: these are the tables that the dynamic linker searches in the same way. A GNU hash
        // table is four header words, a filter of 64-bit words, the buckets, and then the chains.
        unsafe {
            let [bucket_count, first_symbol, filter_words, _] = *self.hash_table.cast::<[u32; 4]>();
            let buckets = self.hash_table.add(4 + 2 * filter_words as usize);
            let chains = buckets.add(bucket_count as usize);
            let mut index = *buckets.add((hash % bucket_count) as usize);
            loop {
                let link = *chains.add(index.checked_sub(first_symbol)? as usize);
                let symbol = &*self.symbols.add(index as usize);
                if CStr::from_ptr(self.names.add(symbol.st_name as usize)) == name
                    && *self.versions.add(index as usize) & SUPERSEDED == 0
                {
                    return Some(Function {
                        address: (self.base + symbol.st_value) as usize,
                        len: symbol.st_size as usize,
                    });
                }
                if link & 1 != 0 {
                    return None;
                }
                index += 1;
            }
        }
    }
}

unsafe extern "C" fn visit(object: *mut libc::dl_phdr_info, _: usize, found: *mut c_void) -> c_int {
    // SAFETY: the dynamic linker describes a loaded object, whose dynamic section ends with DT_NULL
    // and holds addresses that it has already relocated. `found` is the option in `Libc::find`.
    unsafe {
        let object = &*object;
        if !CStr::from_ptr(object.dlpi_name).to_bytes().ends_with(b"/libc.so.6") {
            return 0;
        }
        let headers = core::slice::from_raw_parts(object.dlpi_phdr, object.dlpi_phnum.into());
        let Some(dynamic) = headers.iter().find(|header| header.p_type == libc::PT_DYNAMIC) else {
            return 0;
        };
        let entries = (object.dlpi_addr + dynamic.p_vaddr) as *const [u64; 2];
        let value = |wanted| {
            let mut entries =
                (0..).map(|index| *entries.add(index)).take_while(|[tag, _]| *tag != DT_NULL);
            entries.find_map(|[tag, value]| (tag == wanted).then_some(value))
        };
        if let [Some(names), Some(symbols), Some(hash_table), Some(versions)] =
            [DT_STRTAB, DT_SYMTAB, DT_GNU_HASH, DT_VERSYM].map(value)
        {
            *found.cast() = Some(Libc {
                base: object.dlpi_addr,
                names: names as _,
                symbols: symbols as _,
                hash_table: hash_table as _,
                versions: versions as _,
            });
        }
        1
    }
}
