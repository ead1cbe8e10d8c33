//! Sets a process up, before any of the program's own code has run.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::ffi::{CStr, c_char};

use pagelab_frontend::PLAN_VARIABLE;
use pagelab_pool::{Engine, Errno, MapCall, Plan, PoolKind, Span, System};

use crate::file::{File, read_link};
use crate::kernel::Kernel;
use crate::{arch, die, exec, log, process, record, signals};

/// An array of C strings that ends with a null pointer, as exec takes and gives.
#[derive(Clone, Copy)]
pub struct Strings(*const *const c_char);

impl Strings {
    /// # Safety
    /// `array` must be null, or such an array that outlives every use of the result.
    pub unsafe fn new(array: *const *const c_char) -> Self {
        Self(array)
    }

    pub fn iter(self) -> impl Iterator<Item = &'static CStr> {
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

/// Returns whether the process belongs to a run.
///
/// # Safety
/// The arrays must be those that the kernel put on the stack, and the process have one thread.
pub unsafe fn start(arguments: Strings, environment: Strings) -> bool {
    // A daemon that outlives the run finds no plan; what it starts runs natively.
    let Some(path) = environment.value(PLAN_VARIABLE) else { return false };
    let Some(bytes) = File::open(path, libc::O_RDONLY).and_then(|file| file.read_to_end()) else {
        return false;
    };
    let Some(mut plan) = Plan::parse(&bytes) else {
        die("the plan comes from another version of pagelab; rebuild with `make setup`");
    };
    // Valgrind's own launcher has the program's environment too.
    if plan.traced && !arch::is_under_valgrind() {
        return false;
    }
    log::start_beside(path);
    exec::install(Box::leak(Box::new(exec::Route::new(path, &plan))));
    // SAFETY: the caller vouches for the stack.
    let auxiliary = unsafe { Auxiliary::behind(environment) };
    if !plan.target.is_empty() && !is_target(&plan.target, arguments, auxiliary) {
        log::append(record::bystander_line(auxiliary.program().to_bytes()));
        return true;
    }
    if plan.custom_bases {
        plan.pools[..PoolKind::Bss as usize].iter().copied().for_each(require_vacant);
    }
    let rows = plan.rows();
    plan.locate_bss(auxiliary.bss());
    let Ok(engine) = Engine::new(Kernel, &mut plan) else {
        die("the kernel refused memory for its static data; raise any `ulimit -v` or `ulimit -d`");
    };
    signals::allow_deferring(!plan.traced);
    process::install(engine, &plan, rows);
    true
}

/// A program goes by the path that it was started with, by `argv[0]` and by its executable's path.
fn is_target(target: &[u8], arguments: Strings, auxiliary: Auxiliary) -> bool {
    let mut buffer: Vec<u8> = alloc::vec![0; libc::PATH_MAX as usize];
    let executable = read_link(c"/proc/self/exe", &mut buffer);
    let paths = [Some(auxiliary.program()), arguments.iter().next(), executable];
    paths.into_iter().flatten().map(CStr::to_bytes).any(|path| {
        let starts = (0..path.len()).filter(|at| *at == 0 || path[at - 1] == b'/');
        starts
            .into_iter()
            .any(|at| target.split(|byte| *byte == 0).any(|it| matches(it, &path[at..])))
    })
}

/// A `*` stands for any part of one name.
fn matches(pattern: &[u8], text: &[u8]) -> bool {
    match pattern.split_first() {
        None => text.is_empty(),
        Some((b'*', rest)) => {
            let name = text.iter().take_while(|byte| **byte != b'/').count();
            (0..=name).any(|skipped| matches(rest, &text[skipped..]))
        }
        Some((first, rest)) => text.first() == Some(first) && matches(rest, &text[1..]),
    }
}

fn require_vacant(pool: Span) {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED_NOREPLACE;
    let probe = MapCall::anonymous(pool.len(), libc::PROT_NONE);
    match Kernel.mmap(MapCall { address: pool.start, flags, ..probe }) {
        Ok(start) => _ = Kernel.munmap(Span::at(start, pool.len())),
        Err(Errno(libc::EEXIST)) => die("it has memory at a pool's address; choose another --base"),
        // A limit on the address space is checked after the overlap.
        Err(_) => {}
    }
}

/// The kernel's auxiliary vector.
#[derive(Clone, Copy)]
struct Auxiliary(*const [u64; 2]);

impl Auxiliary {
    unsafe fn behind(environment: Strings) -> Self {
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

    fn program(self) -> &'static CStr {
        match self.get(libc::AT_EXECFN) {
            0 => c"",
            // SAFETY: the kernel put this string on the stack.
            address => unsafe { CStr::from_ptr(address as *const c_char) },
        }
    }

    /// The executable's largest zero-filled range.
    fn bss(self) -> Span {
        let table = self.get(libc::AT_PHDR);
        // SAFETY: the kernel names the executable's mapped program headers.
        let headers: &[libc::Elf64_Phdr] = unsafe {
            core::slice::from_raw_parts(table as *const _, self.get(libc::AT_PHNUM) as usize)
        };
        let loads = || headers.iter().filter(|header| header.p_type == libc::PT_LOAD);
        let bias = match headers.iter().find(|header| header.p_type == libc::PT_PHDR) {
            Some(own) => table - own.p_vaddr,
            // Without that entry, the table lies in the file's first page, as linkers put it.
            None if table % 4096 == size_of::<libc::Elf64_Ehdr>() as u64 => {
                let first = loads().find(|header| header.p_offset == 0);
                let Some(first) = first else { return Span::default() };
                table - table % 4096 - first.p_vaddr
            }
            None => return Span::default(),
        };
        let zeros = loads()
            .filter(|header| header.p_flags == libc::PF_R | libc::PF_W)
            .map(|it| Span::new(bias + it.p_vaddr + it.p_filesz, bias + it.p_vaddr + it.p_memsz));
        zeros.max_by_key(|span| span.len()).unwrap_or_default()
    }
}
