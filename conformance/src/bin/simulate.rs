//! Runs the simulation for many seeds, on every core.

use std::process::ExitCode;

use clap::Parser;
use semel_conformance::simulation::simulate;

/// Runs the simulation, and prints the first seed that breaks a promise.
#[derive(Parser)]
struct Args {
    /// How many seeds
    seeds: u64,
    /// The first seed
    #[arg(long, default_value_t = 0)]
    from: u64,
}

fn main() -> ExitCode {
    let Args { seeds, from } = Args::parse();
    // The simulated agent panics on purpose.
    std::panic::set_hook(Box::new(|_| {}));
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    let first_broken = |lane| {
        (from..from + seeds)
            .skip(lane)
            .step_by(threads)
            .find_map(|seed| Some((seed, simulate(seed).err()?)))
    };
    let broken = std::thread::scope(|scope| {
        let lanes: Vec<_> =
            (0..threads).map(|lane| scope.spawn(move || first_broken(lane))).collect();
        lanes
            .into_iter()
            .filter_map(|lane| lane.join().expect("a simulation reports its own panics"))
            .min()
    });
    match broken {
        Some((seed, promise)) => println!("seed {seed} broke {promise}"),
        None => {
            println!("every promise held under {seeds} seeds");
            return ExitCode::SUCCESS;
        }
    }
    ExitCode::FAILURE
}
