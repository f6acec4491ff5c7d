//! What the gate costs.
//!
//! ```text
//! cargo bench --bench http --features actix-web,axum,config    # middleware beside governor's
//!
//! cargo build --release --examples --features axum,pingora,config
//! cargo bench --bench http --features axum,config -- gateway pingora_gateway    # needs wrk
//! cargo bench --bench http --features axum,serve -- serve    # also needs throttlecrab-server
//! cargo bench --bench http --features axum,serve -- soak     # ten minutes
//! ```

#[cfg(feature = "actix-web")]
mod actix;
mod cold;
mod gateways;
mod layer;
mod quartiles;
mod race;
#[cfg(feature = "serve")]
mod serve;
mod wrk;

use clap::Parser;

#[derive(Parser)]
struct Options {
    /// Servers to run under wrk, in place of the layer's benchmark.
    #[arg(value_parser = ["gateway", "pingora_gateway", "serve", "soak"])]
    servers: Vec<String>,
    /// Client addresses that take turns in the layer's benchmark.
    #[arg(long, default_value_t = 10_000, value_parser = clap::value_parser!(u32).range(250..=100_000))]
    clients: u32,
    /// Pairs of one-second runs for each comparison.
    #[arg(long, default_value_t = 24, value_parser = clap::value_parser!(u16).range(1..))]
    pairs: u16,
    /// Passed by `cargo bench`. Without it, as under `cargo test`, only a few rounds run.
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() {
    let options = Options::parse();
    if options.servers.is_empty() {
        let rounds = if options.bench { 200 } else { 3 };
        layer::report(options.clients, rounds);
        cold::report(5 * rounds);
        #[cfg(feature = "actix-web")]
        actix::report(20 * rounds);
    }
    for server in &options.servers {
        match server.as_str() {
            #[cfg(feature = "serve")]
            "serve" => serve::report(options.pairs),
            #[cfg(feature = "serve")]
            "soak" => serve::soak(10),
            example => gateways::report(example, options.pairs),
        }
    }
}
