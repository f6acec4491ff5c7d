//! What the sections have in common: their policy, and how a figure is taken and printed.

use std::time::Duration;

use ringlimit::Policy;

pub const ROUNDS: usize = 5;

pub fn log(limit: u32, window_millis: u64) -> Policy {
    Policy::sliding_window(limit, Duration::from_millis(window_millis)).unwrap()
}

pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

pub fn row(label: &str, target: &str, [sorted_set, ringlimit]: [f64; 2]) {
    let ratio = ringlimit / sorted_set;
    println!("{label:<44}{sorted_set:>12.1}{ringlimit:>12.1}{ratio:>8.2}  {target}");
}
