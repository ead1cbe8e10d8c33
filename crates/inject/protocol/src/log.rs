//! The file of JSON lines to which the processes of a run append their evidence.
//!
//! A record names its fields. Only the rows of its tables are bare arrays, to keep the log small,
//! and their columns are defined here.

/// The log's path is the plan's, followed by this.
pub const SUFFIX: &str = ".log";
/// Small processes stop at this size: a server that forks for months must not fill the disk.
pub const LARGEST: u64 = 64 << 20;

/// Gives the writer its values and the reader their names from one list.
macro_rules! row {
    ($(#[$about:meta])* $name:ident { $($(#[$note:meta])* $column:ident,)+ }) => {
        $(#[$about])*
        pub struct $name {
            $($(#[$note])* pub $column: u64,)+
        }

        impl $name {
            pub const COLUMNS: &[&str] = &[$(stringify!($column)),+];

            pub fn values(&self) -> [u64; $name::COLUMNS.len()] {
                [$(self.$column),+]
            }
        }
    };
}

row! {
    /// The table `pools` has one for each of `PoolKind::NAMES`, or none at all.
    /// The columns after `extent` are the pool's `Incidents`.
    PoolRow {
        start,
        end,
        /// The highest offset that was ever mapped.
        extent,
        overflow,
        shortages,
        left_hugetlb,
        refused,
        accessible,
        copied,
        denials,
        lock_denials,
        copied_at_fork,
        sparse,
        unsupported,
        contended,
        unrecorded,
        unreadable,
        starved,
    }
}

row! {
    /// The table `windows` has one for each window that was touched.
    /// The columns after `peak` are weighted sums over the looks.
    WindowRow {
        /// The window's `row` in the plan.
        index,
        /// The most bytes that were resident.
        peak,
        resident,
        huge,
        /// On 4K pages because a file is mapped in the frame.
        file,
        /// On 4K pages because the frame is not all one mapping.
        divided,
        /// On 4K pages in a frame that was open at a fork.
        forked,
    }
}

row! {
    /// The table `memory` divides what was resident at the largest look.
    MemoryRow {
        /// An index into `Kind::NAMES`.
        kind,
        /// Whether other processes may map the same pages. Those of small files have no inode.
        is_common,
        device,
        inode,
        resident,
        huge,
    }
}
