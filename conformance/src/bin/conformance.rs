//! The matrix for Semel's own adapters.

fn main() -> std::process::ExitCode {
    semel_conformance::main(semel_conformance::ADAPTERS)
}
