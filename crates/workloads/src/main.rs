//! The bundled benchmarks. Each is seeded, sized by flags, and checks its own result.

mod guest;
mod gups;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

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
}

#[derive(Subcommand)]
enum Workload {
    /// Random read-modify-write updates of a large table
    Gups(gups::Options),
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

fn run(arguments: Arguments) -> Result<(), String> {
    let result = match arguments.workload {
        Workload::Gups(options) => gups::run(&options)?,
        Workload::Guest(step) => guest::run(&step)?,
    };
    match arguments.json {
        Some(path) if path.as_os_str() == "-" => println!("{result}"),
        path => {
            // No timings here: equal output is how a study sees that a run went right.
            result
                .as_object()
                .into_iter()
                .flatten()
                .for_each(|(name, value)| println!("{name}: {value}"));
            if let Some(path) = path {
                std::fs::write(&path, format!("{result}\n"))
                    .map_err(|error| format!("{}: {error}", path.display()))?;
            }
        }
    }
    Ok(())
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
