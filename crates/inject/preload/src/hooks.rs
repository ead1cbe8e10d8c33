//! Chooses the functions of libc that the pools must see.

use pagelab_glibc::{Libc, OLD_LIBC, patch, wrapper};

use crate::server::{self, Pools};
use crate::sigaction;

pub fn install(libc: &Libc) -> patch::Outcome {
    let hooks = [
        (c"mprotect", wrapper::<Pools, { libc::SYS_mprotect }> as *const ()),
        (c"pkey_mprotect", wrapper::<Pools, { libc::SYS_pkey_mprotect }> as *const ()),
        (c"mlock", wrapper::<Pools, { libc::SYS_mlock }> as *const ()),
        (c"mlock2", wrapper::<Pools, { libc::SYS_mlock2 }> as *const ()),
        (c"munlock", wrapper::<Pools, { libc::SYS_munlock }> as *const ()),
        (c"mlockall", wrapper::<Pools, { libc::SYS_mlockall }> as *const ()),
        (c"munlockall", wrapper::<Pools, { libc::SYS_munlockall }> as *const ()),
        (c"mincore", wrapper::<Pools, { libc::SYS_mincore }> as *const ()),
        (c"ioctl", wrapper::<Pools, { libc::SYS_ioctl }> as *const ()),
        (c"shmat", wrapper::<Pools, { libc::SYS_shmat }> as *const ()),
        (c"shmget", wrapper::<Pools, { libc::SYS_shmget }> as *const ()),
        (c"shmdt", wrapper::<Pools, { libc::SYS_shmdt }> as *const ()),
        (c"ftruncate", wrapper::<Pools, { libc::SYS_ftruncate }> as *const ()),
        (c"prctl", wrapper::<Pools, { libc::SYS_prctl }> as *const ()),
    ];
    // SAFETY: this is the process's first constructor, so it has one thread, and each hook takes
    // the arguments of the function that it replaces, or more registers.
    unsafe {
        pagelab_glibc::install::<Pools>(libc)?;
        for (name, hook) in hooks {
            patch::replace(libc.function(name).ok_or(OLD_LIBC)?, hook as usize)?;
        }
        match libc.function(c"__libc_sigaction").filter(|_| server::is_own()) {
            Some(original) => sigaction::install(original),
            None => Ok(()),
        }
    }
}
