//! Floods of new keys against a key cap.

use std::num::NonZeroUsize;

use ringlimit::{Policy, RateLimiter};

use crate::{Outcome, resident};

const WAVES: usize = 10;
const WINDOW_SECONDS: u64 = 60;

#[derive(clap::Args)]
pub struct Options {
    /// The key cap
    #[arg(long)]
    max_keys: NonZeroUsize,
    /// The length of each key, at least 8
    #[arg(long)]
    key_bytes: usize,
}

pub fn run(options: &Options) -> Outcome {
    // While the first keys are live all others are refused; once they expire, each wave evicts.
    flood(options, "within one window", 0, 1)?;
    flood(options, "across windows", 2 * WINDOW_SECONDS, WAVES)
}

fn flood(options: &Options, name: &str, seconds_apart: u64, waves_admitted: usize) -> Outcome {
    let cap = options.max_keys.get();
    let policy = Policy::parse("sliding-window-log", &format!("1,{WINDOW_SECONDS}"))?;
    let limiter = RateLimiter::builder(policy).max_keys(cap + 1).build()?;
    limiter.set_override("victim", Policy::parse("sliding-window-log", "1/1d")?);
    limiter.allow("victim", 0);

    let mut key = vec![b'k'; options.key_bytes.max(size_of::<u64>())];
    let (mut admitted, mut peak) = (0, 0.0_f64);
    for wave in 0..WAVES {
        for serial in wave * cap..(wave + 1) * cap {
            key.splice(
                key.len() - size_of::<u64>()..,
                (serial as u64).to_le_bytes(),
            );
            admitted += usize::from(limiter.allow(&key, wave as u64 * seconds_apart));
        }
        peak = peak.max(resident::mebibytes()?);
        if limiter.len() > cap + 1 || limiter.allow("victim", wave as u64 * seconds_apart) {
            return Err(
                format!("wave {wave} passed the cap or freed the victim: {limiter:?}").into(),
            );
        }
    }
    let (sent, length) = (WAVES * cap, key.len());
    println!("{sent} keys of {length} bytes {name}: {admitted} admitted, {peak:.0} MiB resident");
    if admitted != waves_admitted * cap {
        return Err(format!("{} should have been admitted", waves_admitted * cap).into());
    }
    Ok(())
}
