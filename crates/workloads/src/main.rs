//! The bundled benchmarks. Each is seeded, sized by flags, and checks its own result.

mod bfs;
mod cg;
mod chase;
mod check;
mod clock;
mod data;
mod graph;
mod guest;
mod gups;
mod hog;
mod kronecker;
mod pagerank;
mod phases;
mod pinning;
mod random;
mod store;
mod xs;

use std::io::{self, ErrorKind, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use serde_json::Value;

use crate::phases::Phases;

#[derive(Parser)]
#[command(
    name = "pagelab workload",
    bin_name = "pagelab workload",
    about = "Run a bundled benchmark."
)]
struct Arguments {
    #[command(subcommand)]
    workload: Workload,
    /// Write the result as JSON to FILE (`-` is standard output)
    #[arg(long, global = true, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Print the CPU time of the set-up, the work and the check to standard error
    #[arg(long, global = true)]
    phases: bool,
}

#[derive(Subcommand)]
enum Workload {
    /// Random read-modify-write updates of a large table
    Gups(gups::Options),
    /// Breadth-first searches of a Kronecker graph
    Bfs(bfs::Options),
    /// PageRank on a Kronecker graph
    Pagerank(pagerank::Options),
    /// Lookups of neutron cross-sections, in the manner of XSBench
    Xs(xs::Options),
    /// Conjugate gradient on a random sparse matrix
    Cg(cg::Options),
    /// Pointer chasing round one random cycle
    Chase(chase::Options),
    /// Gets, puts and deletes in a hash table
    Store(store::Options),
    /// Fill memory, pin it if asked, and hold it
    Hog(hog::Options),
    /// What `pagelab big` runs inside a guest
    #[command(subcommand, hide = true)]
    Guest(guest::Step),
}

/// Binary sizes, as everywhere in pagelab: `2M`, `2MB` and `2MiB` are the same.
fn parse_size(text: &str) -> Result<u64, String> {
    parse_size::Config::new()
        .with_binary()
        .parse_size(text)
        .map_err(|_| "write a size such as 512M or 2G".into())
}

fn parse_count(text: &str) -> Result<u64, &'static str> {
    let count = parse_size(text).ok().filter(|&count| count > 0);
    count.ok_or("write a count of at least 1, such as 20 or 4M")
}

fn run(arguments: Arguments) -> Result<(), String> {
    let mut phases = Phases::new(arguments.phases);
    let result = match arguments.workload {
        Workload::Gups(options) => gups::run(&options, &mut phases)?,
        Workload::Bfs(options) => bfs::run(&options, &mut phases)?,
        Workload::Pagerank(options) => pagerank::run(&options, &mut phases)?,
        Workload::Xs(options) => xs::run(&options, &mut phases)?,
        Workload::Cg(options) => cg::run(&options, &mut phases)?,
        Workload::Chase(options) => chase::run(&options, &mut phases)?,
        Workload::Store(options) => store::run(&options, &mut phases)?,
        Workload::Hog(options) => hog::run(&options, &mut phases)?,
        Workload::Guest(step) => guest::run(&step)?,
    };
    phases.report();
    let Some(path) = arguments.json else { return print(&as_lines(&result)) };
    if path.as_os_str() == "-" {
        return print(&format!("{result}\n"));
    }
    let printed = print(&as_lines(&result));
    std::fs::write(&path, format!("{result}\n"))
        .map_err(|error| format!("{}: {error}", path.display()))?;
    printed
}

/// No timings here: equal output is how a study sees that a run went right.
fn as_lines(result: &Value) -> String {
    let fields = result.as_object().into_iter().flatten();
    fields.map(|(name, value)| format!("{name}: {value}\n")).collect()
}

fn print(text: &str) -> Result<(), String> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            Err(format!("standard output: {error}"))
        }
        _ => Ok(()),
    }
}

fn main() -> ExitCode {
    match run(Arguments::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(message) => {
            eprintln!("pagelab: error: {message}");
            ExitCode::from(2)
        }
    }
}
