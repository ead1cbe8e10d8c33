//! What the kernel puts on a new program's stack.

use core::ffi::{CStr, c_char};

use pagelab_pool::{PageSize, Span};

/// An array of C strings that ends with a null pointer, as exec takes and gives.
#[derive(Clone, Copy)]
pub struct Strings(*const *const c_char);

impl Strings {
    /// # Safety
    /// `array` must be null, or such an array that outlives every use of the result.
    pub unsafe fn new(array: *const *const c_char) -> Self {
        Self(array)
    }

    pub fn iter(self) -> impl Iterator<Item = &'static CStr> + Clone {
        // SAFETY: see `new`; this stops at the null pointer.
        (0..).map_while(move |index| unsafe {
            let entry = *self.0.as_ref().map(|_| self.0.add(index))?;
            (!entry.is_null()).then(|| CStr::from_ptr(entry))
        })
    }

    /// The value of a variable, whose `name` ends with `=`. The last one wins, as in `ld.so`.
    pub fn value(self, name: &[u8]) -> Option<&'static CStr> {
        let values = self.iter().filter_map(|entry| entry.to_bytes_with_nul().strip_prefix(name));
        CStr::from_bytes_with_nul(values.last()?).ok()
    }
}

/// The kernel's auxiliary vector.
#[derive(Clone, Copy)]
pub struct Auxiliary(*const [u64; 2]);

impl Auxiliary {
    /// # Safety
    /// `environment` must be the array that the kernel put on the stack.
    pub unsafe fn behind(environment: Strings) -> Self {
        // SAFETY: the vector follows the environment's end. A dynamic linker that removes a
        // variable leaves more null pointers, and the vector's first key is never zero.
        unsafe {
            let mut word = environment.0.add(environment.iter().count());
            while (*word).is_null() {
                word = word.add(1);
            }
            Self(word.cast())
        }
    }

    fn get(self, wanted: u64) -> u64 {
        // SAFETY: the vector ends with a key of zero.
        let entries = (0..).map(|index| unsafe { *self.0.add(index) });
        let mut entries = entries.take_while(|[key, _]| *key != libc::AT_NULL);
        entries.find(|[key, _]| *key == wanted).map_or(0, |[_, value]| value)
    }

    pub fn program(self) -> &'static CStr {
        match self.get(libc::AT_EXECFN) {
            0 => c"",
            // SAFETY: the kernel put this string on the stack.
            address => unsafe { CStr::from_ptr(address as *const c_char) },
        }
    }

    /// The executable's program headers, and what its loading has added to their addresses.
    fn executable(self) -> (&'static [libc::Elf64_Phdr], u64) {
        let table = self.get(libc::AT_PHDR);
        // SAFETY: the kernel names the executable's mapped program headers.
        let headers: &[libc::Elf64_Phdr] = unsafe {
            core::slice::from_raw_parts(table as *const _, self.get(libc::AT_PHNUM) as usize)
        };
        let bias = match headers.iter().find(|header| header.p_type == libc::PT_PHDR) {
            Some(own) => table - own.p_vaddr,
            // Without that entry, the table lies in the file's first page, as linkers put it.
            None if table % 4096 == size_of::<libc::Elf64_Ehdr>() as u64 => {
                let first = loads(headers).find(|header| header.p_offset == 0);
                let Some(first) = first else { return (&[], 0) };
                table - table % 4096 - first.p_vaddr
            }
            None => return (&[], 0),
        };
        (headers, bias)
    }

    pub fn code(self) -> impl Iterator<Item = Span> {
        let (headers, bias) = self.executable();
        code_segments(headers, bias)
    }

    /// The executable's largest zero-filled range.
    pub fn bss(self) -> Span {
        let (headers, bias) = self.executable();
        let zeros = loads(headers)
            .filter(|header| header.p_flags == libc::PF_R | libc::PF_W)
            .map(|it| Span::new(bias + it.p_vaddr + it.p_filesz, bias + it.p_vaddr + it.p_memsz));
        zeros.max_by_key(|span| span.len()).unwrap_or_default()
    }
}

fn loads(headers: &[libc::Elf64_Phdr]) -> impl Iterator<Item = &libc::Elf64_Phdr> {
    headers.iter().filter(|header| header.p_type == libc::PT_LOAD)
}

/// Those of a module that can be copied, and are large enough for a huge page.
pub fn code_segments(headers: &[libc::Elf64_Phdr], bias: u64) -> impl Iterator<Item = Span> {
    let code = loads(headers).filter(|it| it.p_flags == libc::PF_R | libc::PF_X);
    let large = code.filter(|it| it.p_filesz >= PageSize::Huge2M.bytes());
    large.map(move |it| Span::at(bias.wrapping_add(it.p_vaddr), it.p_filesz))
}
