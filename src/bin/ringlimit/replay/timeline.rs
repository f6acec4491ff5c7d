//! The steps of time that the chart counts in.

const MAX_STEPS: u64 = 60;

const DAY_MILLIS: u64 = 86_400_000;

/// Steps under a day, in seconds. Each divides a day, so steps start at round times.
const ROUND_SECONDS: [u64; 18] = [
    1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1_800, 3_600, 7_200, 10_800, 14_400, 21_600,
    43_200,
];

#[derive(Clone, Copy)]
pub struct Timeline {
    pub start_millis: u64,
    pub step_millis: u64,
    pub steps: usize,
}

impl Timeline {
    /// The finest round steps that fit a line.
    pub fn covering(span: Option<(u64, u64)>) -> Self {
        let (first, last) = span.unwrap_or_default();
        let steps = |step: u64| last / step - first / step + 1;
        let whole_days = ((last - first) / (MAX_STEPS - 1) + 1).next_multiple_of(DAY_MILLIS);
        let step_millis = (ROUND_SECONDS.iter().map(|seconds| seconds * 1_000))
            .find(|&step| steps(step) <= MAX_STEPS)
            .unwrap_or(whole_days);
        Self {
            start_millis: first / step_millis * step_millis,
            step_millis,
            steps: span.map_or(0, |_| steps(step_millis) as usize),
        }
    }

    #[inline]
    pub fn step_of(self, millis: u64) -> usize {
        ((millis - self.start_millis) / self.step_millis) as usize
    }
}
