//! Random traffic against the rules, written as plainly as possible.

use std::collections::HashMap;

use crate::support::{decisions, replay};

#[derive(Clone, Copy, Debug)]
struct Rule {
    strategy: &'static str,
    limit: u64,
    window: u64,
    burst: Option<u64>,
}

#[derive(Clone, Copy)]
struct Request {
    user: u32,
    millis: u64,
    cost: u64,
}

impl Rule {
    fn allows(self, admitted: &[Request], request: Request) -> bool {
        let Self { limit, window, .. } = self;
        let spent_since = |start: u64| -> u64 {
            let counted = admitted.iter().filter(|earlier| earlier.millis >= start);
            request.cost + counted.map(|earlier| earlier.cost).sum::<u64>()
        };
        let fits_bucket = |start: &Request| {
            let refilled = u128::from(limit) * u128::from(request.millis - start.millis);
            let excess = spent_since(start.millis).saturating_sub(self.burst.unwrap_or(limit));
            u128::from(excess) * u128::from(window) <= refilled
        };
        request.cost == 0
            || match self.strategy {
                "sliding-window-log" => {
                    spent_since((request.millis + 1).saturating_sub(window)) <= limit
                }
                "fixed-window-counter" => spent_since(request.millis / window * window) <= limit,
                _ => limit != 0 && admitted.iter().chain([&request]).all(fits_bucket),
            }
    }

    fn decide(self, requests: &[Request]) -> Vec<bool> {
        let mut order: Vec<usize> = (0..requests.len()).collect();
        order.sort_by_key(|&index| requests[index].millis);
        let mut admitted: HashMap<u32, Vec<Request>> = HashMap::new();
        let mut allowed = vec![false; requests.len()];
        for index in order {
            let admitted = admitted.entry(requests[index].user).or_default();
            allowed[index] = self.allows(admitted, requests[index]);
            admitted.extend(allowed[index].then_some(requests[index]));
        }
        allowed
    }
}

/// Calls `check` with a rule, the flags for it, requests and those as a table.
fn for_random_cases(check: impl Fn(Rule, &[&str], &[Request], &str)) {
    for seed in 0..48 {
        let mut random = fastrand::Rng::with_seed(seed);
        let rule = Rule {
            strategy: ["sliding-window-log", "fixed-window-counter", "token-bucket"]
                [seed as usize % 3],
            limit: random.u64(0..12),
            window: random
                .choice([1, 7, 1_000, 86_400_000, 1_000_000_000_000])
                .unwrap(),
            burst: (seed % 6 == 5).then(|| random.u64(1..20)),
        };
        // Some users' requests lie at both ends of the time line.
        let eras = [
            0,
            1_773_480_600_000,
            10_000_000_000_000_000 - 4 * rule.window,
        ];
        let eras = &eras[..random.usize(1..=3)];
        let costs = &[1, 1, 1, 0, 2, 5][..if seed % 4 == 0 { 1 } else { 6 }];
        let requests: Vec<_> = std::iter::repeat_with(|| Request {
            user: (random.f64().powi(2) * 200.0) as u32,
            millis: random.choice(eras).unwrap()
                + random.u64(..=32) * rule.window / 8
                + random.u64(..2),
            cost: *random.choice(costs).unwrap(),
        })
        .filter(|request| request.millis <= 10_000_000_000_000_000)
        .take(1_000)
        .collect();

        let row =
            |request: &Request| format!("u{},{},{}\n", request.user, request.millis, request.cost);
        let table = "user,time_ms,n\n".to_owned() + &requests.iter().map(row).collect::<String>();
        let mut flags = format!(
            "--cost n --strategy {} --limit {}/{}ms",
            rule.strategy, rule.limit, rule.window
        );
        flags.extend(rule.burst.map(|burst| format!(" --burst {burst}")));
        check(
            rule,
            &flags.split(' ').collect::<Vec<_>>(),
            &requests,
            &table,
        );
    }
}

#[test]
fn every_decision_follows_the_rules() {
    for_random_cases(|rule, flags, requests, table| {
        let found: Vec<_> = decisions(flags, table)
            .split(' ')
            .map(|word| word == "allow")
            .collect();
        assert!(found == rule.decide(requests), "{rule:?}");
    });
}

#[test]
fn a_smallest_limit_denies_nothing_and_one_less_would() {
    for_random_cases(|rule, flags, requests, table| {
        let output = replay(&[flags, &["--output", "csv"]].concat(), table).output();
        assert!(output.lines().count() > 100);
        for row in csv::Reader::from_reader(output.as_bytes()).deserialize() {
            let (key, count, denied, smallest): (String, usize, usize, Option<u64>) = row.unwrap();
            let user: u32 = key[1..].parse().unwrap();
            let own: Vec<_> = requests
                .iter()
                .filter(|request| request.user == user)
                .copied()
                .collect();
            let denials = |limit| {
                Rule { limit, ..rule }
                    .decide(&own)
                    .iter()
                    .filter(|&&allowed| !allowed)
                    .count()
            };
            assert_eq!(
                (count, denied),
                (own.len(), denials(rule.limit)),
                "{rule:?} {key}"
            );
            match smallest {
                Some(limit) => assert!(
                    denials(limit) == 0 && (limit == 0 || denials(limit - 1) != 0),
                    "{rule:?} {key}"
                ),
                None => assert_ne!(denials(u64::MAX), 0, "{rule:?} {key}"),
            }
        }
    });
}
