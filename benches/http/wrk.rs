//! Loads servers on loopback in turn, so that drift in the machine's speed falls on all.

use std::io::{BufRead, BufReader};
use std::net::TcpStream;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use crate::quartiles::quartiles;

/// It is killed when this is dropped.
pub struct Server {
    pub process: Child,
    pub address: String,
}

impl Server {
    /// For a program that logs `listening on ADDRESS`.
    pub fn start(command: &mut Command) -> Self {
        let mut process = spawn(command.stderr(Stdio::piped()));
        let log = BufReader::new(process.stderr.take().expect("a pipe"));
        let address = (log.lines().map_while(Result::ok))
            .find_map(|line| Some(line.split_once("listening on ")?.1.to_owned()));
        Self::once_listening(
            process,
            address.unwrap_or_else(|| panic!("{command:?} gave no address")),
        )
    }

    pub fn once_listening(process: Child, address: String) -> Self {
        let server = Self { process, address };
        let is_listening = (0..500).any(|_| {
            std::thread::sleep(Duration::from_millis(10));
            TcpStream::connect(&server.address).is_ok()
        });
        assert!(is_listening, "nothing listens on {}", server.address);
        server
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

pub fn spawn(command: &mut Command) -> Child {
    command.spawn().unwrap_or_else(|error| {
        panic!("cannot run {command:?}; is it built with --release, or installed? {error}")
    })
}

/// One second of load. Every reply must be a success.
pub fn requests_per_second(url: &str, options: &[&str]) -> f64 {
    let output = Command::new("wrk")
        .args(["-t1", "-c64", "-d1s"])
        .args(options)
        .arg(url)
        .output();
    let report = String::from_utf8(output.expect("wrk is installed").stdout).expect("text");
    assert!(
        !report.contains("Non-2xx") && !report.contains("Socket errors"),
        "{report}"
    );
    let rate = report
        .lines()
        .find_map(|line| line.strip_prefix("Requests/sec:"));
    rate.and_then(|rate| rate.trim().parse().ok())
        .unwrap_or_else(|| panic!("wrk said {report:?}"))
}

/// Prints the median rate of each load, and the quartiles of the second's over the first's.
pub fn compare(label: &str, target: f64, pairs: u16, loads: [&dyn Fn() -> f64; 2]) {
    loads.iter().for_each(|warm_up| _ = warm_up());
    let rates = Vec::from_iter((0..usize::from(pairs)).map(|pair| {
        let mut rates = [0.0; 2];
        for index in [pair % 2, 1 - pair % 2] {
            rates[index] = loads[index]();
        }
        rates
    }));
    let [base, ours] = [0, 1].map(|index| quartiles(rates.iter().map(|pair| pair[index]))[1]);
    let [low, ratio, high] = quartiles(rates.iter().map(|[base, ours]| ours / base));
    println!(
        "{label}: {ours:.0} a second over {base:.0} is {ratio:.3} (quartiles of {pairs} pairs: {low:.3} and {high:.3}); target {target}"
    );
}
