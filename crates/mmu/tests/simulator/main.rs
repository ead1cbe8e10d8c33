//! The simulator against cases worked out from the papers.

mod cases;
mod script;
mod setup;
