//! `madvise` inside a pool.

use crate::area::Area;
use crate::pool::Pool;
use crate::system::{MADV_COLLAPSE, Outcome};
use crate::{Backing, Errno, Span, System};

/// What a piece of advice means for memory in huge pages.
#[derive(Clone, Copy, PartialEq)]
enum Meaning {
    /// It chooses a page size, which is the layout's job.
    PageSize,
    /// The memory must read as zeros afterwards.
    Discard,
    /// It decides whether forked children get the memory.
    Inheritance,
    /// It faults memory in, which splits nothing.
    Populate,
    /// The kernel is free to ignore it.
    Hint,
    /// It changes behaviour in a way that only the kernel can provide.
    Binding,
}

fn meaning(advice: i32) -> Meaning {
    match advice {
        libc::MADV_HUGEPAGE | libc::MADV_NOHUGEPAGE | MADV_COLLAPSE => Meaning::PageSize,
        libc::MADV_DONTNEED | libc::MADV_DONTNEED_LOCKED => Meaning::Discard,
        libc::MADV_DONTFORK | libc::MADV_DOFORK => Meaning::Inheritance,
        libc::MADV_POPULATE_READ | libc::MADV_POPULATE_WRITE => Meaning::Populate,
        libc::MADV_NORMAL
        | libc::MADV_RANDOM
        | libc::MADV_SEQUENTIAL
        | libc::MADV_WILLNEED
        | libc::MADV_FREE
        | libc::MADV_COLD
        | libc::MADV_PAGEOUT
        | libc::MADV_MERGEABLE
        | libc::MADV_UNMERGEABLE
        | libc::MADV_DONTDUMP
        | libc::MADV_DODUMP
        // This undoes binding advice, which no open frame carries.
        | libc::MADV_KEEPONFORK => Meaning::Hint,
        _ => Meaning::Binding,
    }
}

impl<S: System> Pool<S> {
    /// Like the kernel, this advises every mapped part and then reports any hole.
    pub fn advise(&mut self, mut span: Span, advice: i32) -> Outcome {
        let meaning = meaning(advice);
        let leaves_no_mark =
            matches!(meaning, Meaning::Discard | Meaning::Populate | Meaning::Hint);
        if leaves_no_mark && self.is_plain(span) {
            return self.system.madvise(span, advice);
        }
        if meaning == Meaning::Binding {
            // An empty range tells whether the kernel knows the advice, before a page is split.
            self.system.madvise(Span::at(span.start, 0), advice)?;
        }
        let mut outcome = Ok(());
        while let Some((run, area)) = self.areas.next_piece(&mut span) {
            match (area, meaning) {
                (None, Meaning::Populate) => return Err(Errno(libc::ENOMEM)),
                (None, _) => outcome = Err(Errno(libc::ENOMEM)),
                (_, Meaning::PageSize) => {}
                (Some(area), Meaning::Inheritance) => self.set_inheritance(run, area, advice)?,
                (Some(Area::Foreign), _) | (_, Meaning::Populate) => {
                    self.system.madvise(run, advice)?
                }
                (_, Meaning::Binding) => {
                    self.surrender(run)?;
                    self.system.madvise(run, advice)?;
                }
                _ => self.advise_anonymous(run, advice, meaning)?,
            }
        }
        outcome
    }

    /// In windows the child drops the memory itself, since the kernel would split huge pages.
    /// V8 keeps its whole heap from children, in pieces of 256 KiB.
    fn set_inheritance(&mut self, run: Span, area: Area, advice: i32) -> Outcome {
        if area == Area::Foreign || self.is_plain(run) {
            self.system.madvise(run, advice)?;
        } else if advice == libc::MADV_DOFORK {
            for (piece, _) in self.open.pieces(run).filter(|(_, frames)| frames.is_none()) {
                self.system.madvise(piece, advice)?;
            }
        }
        match advice {
            libc::MADV_DONTFORK => self.uninherited.insert(run, ()),
            _ => self.uninherited.remove(run),
        }
        Ok(())
    }

    fn advise_anonymous(&mut self, mut run: Span, advice: i32, meaning: Meaning) -> Outcome {
        while let Some((piece, frames)) = self.open.next_piece(&mut run) {
            match frames {
                None => self.system.madvise(piece, advice)?,
                Some(frames) if meaning == Meaning::Discard => self.discard(piece, frames)?,
                Some(frames) => {
                    let (whole, _) = piece.split_whole(frames.size);
                    if !whole.is_empty() {
                        let outcome = self.system.madvise(whole, advice);
                        // hugetlb refuses most hints.
                        if frames.backing == Backing::Thp {
                            outcome?;
                        }
                    }
                }
            }
        }
        Ok(())
    }
}
