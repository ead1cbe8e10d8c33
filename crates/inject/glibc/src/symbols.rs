//! Finds functions in libc itself.
//!
//! `dlsym` would find an allocator's wrappers first, `dlopen` calls malloc, and a sanitizer's
//! `dl_iterate_phdr` does not work before its own start.

use core::ffi::{CStr, c_char};

const DT_NULL: u64 = 0;
const DT_STRTAB: u64 = 5;
const DT_SYMTAB: u64 = 6;
const DT_GNU_HASH: u64 = 0x6fff_fef5;
const DT_VERSYM: u64 = 0x6fff_fff0;
/// Marks a version that is kept only for old programs.
const SUPERSEDED: u16 = 0x8000;

/// The public start of glibc's `link_map`.
#[repr(C)]
struct Object {
    base: u64,
    name: *const c_char,
    dynamic: *const [u64; 2],
    next: *const Object,
}

#[repr(C)]
struct Rendezvous {
    version: i32,
    first: *const Object,
}

unsafe extern "C" {
    static _r_debug: Rendezvous;
}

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
        // SAFETY: no thread changes the dynamic linker's list yet. Each entry has a name, and a
        // dynamic section that ends with DT_NULL and holds addresses that are already relocated.
        unsafe {
            let mut objects =
                core::iter::successors(_r_debug.first.as_ref(), |it| it.next.as_ref());
            let is_libc =
                |it: &&Object| CStr::from_ptr(it.name).to_bytes().ends_with(b"/libc.so.6");
            let object = objects.find(is_libc)?;
            let value = |wanted| {
                let entries = (0..).map(|index| *object.dynamic.add(index));
                let mut entries = entries.take_while(|[tag, _]| *tag != DT_NULL);
                entries.find_map(|[tag, value]| (tag == wanted).then_some(value))
            };
            Some(Self {
                base: object.base,
                names: value(DT_STRTAB)? as _,
                symbols: value(DT_SYMTAB)? as _,
                hash_table: value(DT_GNU_HASH)? as _,
                versions: value(DT_VERSYM)? as _,
            })
        }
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
