//! Small programs whose counts follow from the papers and the docs by arithmetic.

mod calls;
mod huge_pages;
mod intervals;
mod memory;
mod rivals;
mod sharing;
mod tailored;
mod walks;
