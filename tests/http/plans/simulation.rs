//! Seeded runs of all that can happen to a resource. Each reply and header must be the model's.
//!
//! In process the clock jumps about. Redis keeps to its own, so there the windows are years long, and
//! waits may be short by the time that the run has taken.

use std::time::{Duration, SystemTime};

use fastrand::Rng;

use super::model::{File, Model, Plan, Set, Strategy, Verdict};
use super::site::{Running, Site, api, by};
use crate::answer::Answer;

const KEYS: [&str; 3] = ["a", "b", "c"];
const TIERS: [&str; 3] = ["free", "pro", "max"];

struct Run {
    site: Site,
    model: Model,
    rng: Rng,
    /// The unit of windows, in seconds.
    scale: u64,
    /// The windows that have been used, so that none comes back. Redis would still have its usage.
    windows: Vec<u64>,
    open: Vec<(usize, &'static str, u32, Running)>,
    story: Vec<String>,
    /// Requests that passed, were refused, and were locked out.
    seen: [usize; 3],
}

impl Run {
    async fn start(mut site: Site, strategy: Strategy, seed: u64) -> Self {
        let is_local = site.server.is_none();
        let (scale, now) = if is_local {
            (1, 1_000_000)
        } else {
            (
                900_000,
                SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as u64,
            )
        };
        site.clock = is_local.then(|| super::site::clock_at(Duration::from_millis(now)));
        let model = Model::new(strategy, seed % 2 * 300_000 * scale, now);
        let (windows, open, story, seen) = Default::default();
        let mut run = Self {
            site,
            model,
            rng: Rng::with_seed(seed),
            scale,
            windows,
            open,
            story,
            seen,
        };
        let file = run.next_file();
        run.site.deploy(&file).await;
        run
    }

    fn plan_among(&mut self, windows: &[u64]) -> Plan {
        let mut windows = windows.to_vec();
        self.rng.shuffle(&mut windows);
        windows.truncate(self.rng.usize(1..=2));
        windows
            .into_iter()
            .map(|window| (self.rng.u32(3..14), window))
            .collect()
    }

    fn any_set(&mut self, windows: &[u64]) -> Set {
        match self.rng.u8(..5) {
            0 => Set::Exempt,
            1 | 2 => Set::Tier("pro"),
            _ => Set::Limits(self.plan_among(windows)),
        }
    }

    /// Adds, drops and changes windows and limits, and gives the file's text.
    fn next_file(&mut self) -> String {
        let mut windows = self.model.file.windows();
        windows.retain(|_| self.rng.u8(..4) != 0);
        while windows.is_empty() || (windows.len() < 4 && self.rng.bool()) {
            // An odd number of seconds, which a limit's name shows as it is.
            let window = ((self.rng.u64(100..1_000) * self.scale) | 1) * 1_000;
            if !self.windows.contains(&window) {
                self.windows.push(window);
                windows.push(window);
            }
        }
        let mut file = File {
            base: self.plan_among(&windows),
            ..File::default()
        };
        file.tiers.insert("pro", self.plan_among(&windows));
        file.tiers
            .insert("max", windows.iter().map(|&window| (20, window)).collect());
        if self.rng.bool() {
            file.overrides.insert("c", self.any_set(&windows));
        }
        let strategy = ["sliding-window-log", "fixed-window-counter", "token-bucket"]
            [self.model.strategy as usize];
        let mut text = format!(
            "strategy = '{strategy}'\ncost = 'code:cost'\ncost_header = 'used'\nlimits = {:?}\n",
            texts(&file.base)
        );
        if self.model.lockout != 0 {
            text += &format!("lockout = '{}ms'\n", self.model.lockout);
        }
        file.tiers
            .iter()
            .for_each(|(name, plan)| text += &format!("tiers.{name} = {:?}\n", texts(plan)));
        text += &match file.overrides.get("c") {
            Some(Set::Exempt) => "overrides = [{ key = 'c', exempt = true }]".to_owned(),
            Some(Set::Tier(name)) => format!("overrides = [{{ key = 'c', tier = '{name}' }}]"),
            Some(Set::Limits(plan)) => {
                format!("overrides = [{{ key = 'c', limits = {:?} }}]", texts(plan))
            }
            None => String::new(),
        };
        self.model.load(file);
        self.story.push(text.clone());
        api(&text)
    }

    /// The name that a limit has in the headers: the resource's for its longest window, and for a
    /// plan's longest if that stands in for it.
    fn name(&self, plan: &Plan, window: u64) -> String {
        let (base, longest) = (&self.model.file.base, |plan: &Plan| {
            plan.iter().map(|limit| limit.1).max().unwrap()
        });
        let has = |plan: &Plan, window| plan.iter().any(|limit| limit.1 == window);
        let stands_in = window == longest(plan) && !has(base, window) && !has(plan, longest(base));
        if window == longest(base) || stands_in {
            "api".to_owned()
        } else {
            format!("api/{}s", window / 1_000)
        }
    }

    fn assert_wait(&self, seconds: Option<i64>, millis: u64) {
        let (expected, slack) = (
            millis.div_ceil(1_000) as i64,
            if self.scale == 1 { 0 } else { 600 },
        );
        assert!(
            (seconds.unwrap_or(0) - expected).abs() <= slack,
            "{seconds:?} for {millis} ms\n{}",
            self.told()
        );
    }

    fn told(&self) -> String {
        format!(
            "{:?}\n{}",
            self.model.strategy,
            self.story[self.story.len().saturating_sub(40)..].join("\n")
        )
    }

    fn compare(&self, answer: &Answer, plan: &Plan, verdicts: &[Verdict]) {
        let passes = verdicts.iter().all(|verdict| verdict.passes);
        let name = |verdict: &Verdict| self.name(plan, verdict.window);
        let policies = verdicts
            .iter()
            .map(|own| (name(own), own.limit.into(), Some(own.window as i64 / 1_000)));
        let shown = Vec::from_iter(verdicts.iter().filter(|verdict| passes || !verdict.passes));
        assert_eq!(
            (
                answer.status,
                answer.policies(),
                Vec::from_iter(answer.states().into_iter().map(|state| (state.0, state.1)))
            ),
            (
                if passes { 200 } else { 429 },
                policies.collect(),
                shown
                    .iter()
                    .map(|own| (name(own), own.remaining.into()))
                    .collect()
            ),
            "{}",
            self.told()
        );
        (answer.states().iter().zip(&shown))
            .for_each(|(state, verdict)| self.assert_wait(state.2, verdict.wait));
        let helps = !passes && shown.iter().all(|verdict| verdict.can_fit);
        self.assert_wait(
            answer.number("retry-after"),
            shown
                .iter()
                .map(|own| own.wait)
                .max()
                .filter(|_| helps)
                .unwrap_or(0),
        );
    }

    async fn request(&mut self, id: usize, key: &'static str, tier: &str) {
        let (cost, settles_at) = (
            self.rng.u32(1..5),
            self.rng.bool().then(|| self.rng.u32(..7)),
        );
        let (plan, _) = self.model.plan(key, tier);
        self.story.push(format!(
            "{key} as {tier} pays {cost} of {plan:?}, settled at {settles_at:?}"
        ));
        let mut verdicts = self.model.request(id, key, &plan, cost);
        let request = (settles_at.iter())
            .fold(by(key, tier).header("cost", cost), |request, used| {
                request.header("used", *used)
            });
        match self.site.begin(request).await {
            Ok(mut running) => {
                if let Some(used) = settles_at {
                    self.model.settle(id, key, cost, used);
                    verdicts.iter_mut().for_each(|own| {
                        own.remaining = (own.remaining + cost).saturating_sub(used)
                    });
                }
                self.compare(&running.respond(), &plan, &verdicts);
                self.open
                    .extend(settles_at.is_none().then_some((id, key, cost, running)));
                self.seen[0] += 1;
            }
            Err(refusal) => {
                self.compare(&refusal, &plan, &verdicts);
                self.seen[1] += 1;
            }
        }
    }

    /// With no cost, the request ends with its charge as it is.
    fn settle_one(&mut self) {
        let (id, key, reserved, running) = self.open.swap_remove(self.rng.usize(..self.open.len()));
        let cost = self.rng.bool().then(|| self.rng.u32(..7));
        self.story
            .push(format!("{key} settles {reserved} at {cost:?}"));
        cost.inspect(|&cost| running.client.settle(cost));
        self.model
            .settle(id, key, reserved, cost.unwrap_or(reserved));
    }

    async fn inspect(&mut self, key: &'static str, tier: &str) {
        let found = self
            .site
            .api()
            .inspect(key, Some(tier).filter(|&tier| tier != "free"))
            .await
            .unwrap();
        let (plan, name) = self.model.plan(key, tier);
        assert_eq!(
            (&*found.plan, found.windows.len()),
            (name, self.model.file.windows().len()),
            "{}",
            self.told()
        );
        for &limit in &plan {
            let own = found
                .windows
                .iter()
                .find(|own| own.window.as_millis() == limit.1.into())
                .unwrap();
            let verdict = self.model.judge(key, limit, 1, false);
            let expected = (
                self.model.used(key, limit),
                Some(limit.0),
                Some(verdict.remaining),
                !verdict.passes,
            );
            assert_eq!(
                (own.used, own.limit, own.remaining, own.refuses),
                expected,
                "{key} {limit:?}\n{}",
                self.told()
            );
        }
        self.seen[2] += usize::from(found.lockout.is_some());
    }

    async fn operate(&mut self, key: &'static str) {
        let (api, set) = (
            self.site.api(),
            self.rng
                .bool()
                .then(|| self.any_set(&self.model.file.windows())),
        );
        self.story.push(format!("{key} is set to {set:?}"));
        match &set {
            Some(Set::Exempt) => api.exempt(key).await,
            Some(Set::Tier(name)) => api.set_tier(key, name).await,
            Some(Set::Limits(plan)) => api.set_limits(key, texts(plan)).await,
            None => api.clear(key).await,
        }
        .unwrap();
        self.model.set.remove(key);
        self.model.set.extend(set.map(|set| (key, set)));
    }

    /// On Redis a key takes up new windows at its next request, so each gets one that costs nothing.
    async fn touch_each_key(&self) {
        for (registry, key) in self
            .site
            .redis_registry
            .iter()
            .flat_map(|registry| KEYS.map(|key| (registry, key)))
        {
            assert!(
                !registry
                    .check_n("api", key, u32::MAX)
                    .await
                    .unwrap()
                    .is_degraded()
            );
        }
    }

    async fn step(&mut self, id: usize) {
        let (key, tier, roll) = (
            self.rng.choice(KEYS).unwrap(),
            self.rng.choice(TIERS).unwrap(),
            self.rng.u8(..100),
        );
        while roll < 12 && !self.open.is_empty() {
            self.settle_one();
        }
        match roll {
            0..3 => {
                // The old process ends only once the server has its last settlements.
                self.touch_each_key().await;
                self.story.push("restart".to_owned());
                let file = if self.rng.bool() {
                    self.next_file()
                } else {
                    std::fs::read_to_string(self.site.file()).unwrap()
                };
                self.site.deploy(&file).await;
                self.touch_each_key().await;
            }
            3..12 if let Some(clock) = &self.site.clock => {
                let millis = self.rng.u64(..300_000);
                self.story.push(format!("{millis} ms pass"));
                self.model.now += millis;
                clock.advance(Duration::from_millis(millis));
            }
            12..16 => {
                let file = self.next_file();
                self.site.reload(&file);
                self.touch_each_key().await;
            }
            16..22 => self.operate(key).await,
            22..28 if self.scale != 1 || roll < 24 => {
                self.story.push(format!("{key} is reset"));
                self.site.api().reset(key).await.unwrap();
                self.model.reset(key);
            }
            28..40 => self.inspect(key, tier).await,
            40..52 if !self.open.is_empty() => self.settle_one(),
            _ => self.request(id, key, tier).await,
        }
    }
}

fn texts(plan: &Plan) -> Vec<String> {
    plan.iter()
        .map(|(limit, window)| format!("{limit}/{}s", window / 1_000))
        .collect()
}

async fn simulate(site: fn() -> Site, strategy: Strategy, seeds: u64) {
    let mut seen = [0; 3];
    for seed in 0..seeds {
        let mut run = Run::start(site(), strategy, seed).await;
        for id in 0..600 {
            run.step(id).await;
        }
        seen = std::array::from_fn(|kind| seen[kind] + run.seen[kind]);
    }
    assert!(seen.iter().all(|&count| count > 10), "{seen:?}");
}

macro_rules! simulations {
    ($($name:ident: $strategy:ident,)+) => {$(
        mod $name {
            use super::*;

            #[tokio::test]
            async fn in_process() {
                simulate(Site::in_process, Strategy::$strategy, 12).await;
            }

            #[tokio::test]
            async fn on_redis() {
                simulate(Site::on_redis, Strategy::$strategy, 4).await;
            }
        }
    )+};
}

simulations! {
    a_gate_of_logs_answers_as_the_model_does: Log,
    a_gate_of_fixed_windows_answers_as_the_model_does: Fixed,
    a_gate_of_buckets_answers_as_the_model_does: Bucket,
}
