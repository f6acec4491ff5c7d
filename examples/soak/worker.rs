//! One thread's random operations, and its record of what was admitted.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use fastrand::Rng;
use ringlimit::{
    At, Decision, OwnedKey, Plan, Policy, RateLimiter, Registry, Reservation, StrategyKind,
    check_all,
};

use crate::audit::Admission;
use crate::subject::{Clock, Subject};

/// Keys that get most requests. All others come for a while and are never seen again.
const HOT_KEYS: u64 = 4;
const PASSING_KEYS: u64 = 2_000;

const MAX_HELD: usize = 8;
const MAX_PLANS: usize = 3;

/// A request that is about to be made.
#[derive(Clone, Copy)]
struct Request {
    subject: usize,
    key: u64,
    life: u64,
    time: u64,
}

impl Request {
    /// Keys are short, long, digested or tuples, since each is stored in its own way.
    fn name(self) -> OwnedKey {
        match self.key % 4 {
            3 => OwnedKey::new(("tenant", self.key)),
            kind => OwnedKey::new(format!("{:>1$}", self.key, [1, 40, 90][kind as usize])),
        }
    }

    fn at(self, limiter: &RateLimiter) -> At<'_> {
        limiter.at(Duration::from_millis(self.time))
    }
}

struct Held {
    request: Request,
    limiter: RateLimiter,
    reservation: Reservation,
    /// Its place in the record, unless a reset overlapped it.
    entry: Option<usize>,
}

pub struct Worker<'a> {
    registry: &'a Registry,
    subjects: &'a [Subject],
    /// The subject to keep to, so that threads collide on its hot keys.
    focus: usize,
    rng: Rng,
    held: Vec<Held>,
    /// Plans on the subject in focus. Some stop suiting it as its window changes.
    plans: Vec<Plan>,
    /// For each subject.
    admissions: Vec<Vec<Admission>>,
}

impl<'a> Worker<'a> {
    pub fn new(registry: &'a Registry, subjects: &'a [Subject], focus: usize, rng: Rng) -> Self {
        Self {
            registry,
            subjects,
            focus,
            rng,
            held: Vec::new(),
            plans: Vec::new(),
            admissions: vec![Vec::new(); subjects.len()],
        }
    }

    /// Gives what each subject admitted.
    pub fn run(mut self, steps: usize) -> Vec<Vec<Admission>> {
        (0..steps).for_each(|_| self.step());
        self.admissions
    }

    fn step(&mut self) {
        let (subject, request) = (&self.subjects[self.focus], self.request(self.focus));
        let (limiter, name) = (self.limiter(request), request.name());
        let cost = self.rng.choice([1, 1, 1, 1, 1, 0, 2, 3]).unwrap_or(1);
        match self.rng.u16(..1_000) {
            0..100 => subject.clock.advance(self.rng.u64(1..6)),
            100..150 => _ = request.at(&limiter).peek(name),
            150..230 => {
                let reserved = request.at(&limiter).reserve(name, cost);
                self.hold(request, limiter, reserved.ok());
            }
            230..310 => self.check_all(request, &limiter, cost),
            310..330 => self.check_many(request),
            330..340 => self.administer(request, &limiter),
            340..350 => self.hold_permit(request),
            350 if matches!(subject.clock, Clock::Live(..)) => {
                let decision = limiter.wait_blocking(name, cost, Duration::from_millis(3));
                self.note(request, decision, cost);
            }
            // A plan takes no time from its caller.
            351..650 if !matches!(subject.clock, Clock::Given(_)) => {
                self.through_a_plan(request, limiter, cost);
            }
            _ => {
                let decision = match subject.clock {
                    Clock::Live(..) => (self.registry.check_n(&subject.id, name, cost))
                        .expect("resources are never removed"),
                    _ => request.at(&limiter).check_n(name, cost),
                };
                self.note(request, decision, cost);
            }
        }
    }

    fn through_a_plan(&mut self, request: Request, limiter: RateLimiter, cost: u32) {
        if self.plans.is_empty() || self.rng.u8(..100) == 0 {
            let policies = &self.subjects[request.subject].policies;
            let policy = policies[self.rng.usize(..policies.len())].clone();
            self.plans.truncate(self.rng.usize(..MAX_PLANS));
            self.plans.extend(limiter.plan(policy));
        }
        let Some(plan) = self.rng.choice(&self.plans) else {
            return;
        };
        if self.rng.u8(..5) == 0 {
            let reserved = plan.reserve(request.name(), cost);
            self.hold(request, limiter, reserved.ok());
        } else {
            let decision = plan.check_n(request.name(), cost);
            self.note(request, decision, cost);
        }
    }

    /// Keeps a reservation for a while, and settles an earlier one.
    fn hold(&mut self, request: Request, limiter: RateLimiter, reserved: Option<Reservation>) {
        if let Some(reservation) = reserved {
            let entry = self.note(request, reservation.decision(), reservation.cost());
            self.held.push(Held {
                request,
                limiter,
                reservation,
                entry,
            });
        }
        if self.held.len() > self.rng.usize(..MAX_HELD) {
            let held = self.held.swap_remove(self.rng.usize(..self.held.len()));
            self.refund(held);
        }
    }

    fn refund(&mut self, held: Held) {
        let units = self.rng.u32(..=held.reservation.cost());
        let subject = &self.subjects[held.request.subject];
        let now = Duration::from_millis(subject.clock.now());
        let (at, reserved) = (held.limiter.at(now), held.reservation.cost());
        let returned = match self.rng.u8(..4) {
            // An excess only makes later decisions stricter. A custom strategy may refuse it.
            0 => return drop(at.settle(held.reservation, reserved + 2)),
            // Settling does not say how much came back, so the audit assumes that all did.
            1 => at
                .settle(held.reservation, reserved - units)
                .map(|()| units),
            _ => at.refund(held.reservation, units),
        };
        let returned = returned.expect("every strategy here has refunds");
        let admissions = &mut self.admissions[held.request.subject];
        if *subject.policies[0].strategy() == StrategyKind::TokenBucket {
            // A bucket is credited now, and perhaps with part of one more token than it says.
            admissions.push(Admission {
                key: held.request.key,
                life: 0,
                earliest: now.as_millis() as u64 - subject.clock.slack(),
                latest: subject.clock.now() + subject.clock.slack(),
                units: 0,
                credit: units.min(returned + 1),
            });
        } else if let Some(entry) = held.entry {
            admissions[entry].units -= returned;
        }
    }

    fn hold_permit(&self, request: Request) {
        let Subject {
            in_flight, running, ..
        } = &self.subjects[request.subject];
        if let Some(_permit) = in_flight
            .try_acquire(request.key)
            .filter(|_| request.key == 0)
        {
            let others = running.fetch_add(1, SeqCst);
            assert!(
                others < in_flight.limit().into(),
                "a key had too many permits"
            );
            std::thread::yield_now();
            running.fetch_sub(1, SeqCst);
        }
    }

    fn check_all(&mut self, first: Request, limiter: &RateLimiter, cost: u32) {
        let offset = self.rng.usize(1..self.subjects.len());
        let second = self.request((first.subject + offset) % self.subjects.len());
        let (other, names) = (self.limiter(second), [first.name(), second.name()]);
        let group = check_all(&[
            first.at(limiter).charge(&names[0], cost),
            second.at(&other).charge(&names[1], cost),
        ]);
        if group.is_allowed() {
            self.note(first, group.decisions()[0], cost);
            self.note(second, group.decisions()[1], cost);
        }
    }

    fn check_many(&mut self, first: Request) {
        let time = first.time;
        let requests: Vec<_> = (0..self.rng.usize(..40))
            .map(|_| Request {
                time,
                ..self.request(first.subject)
            })
            .collect();
        let names: Vec<_> = requests.iter().map(|request| request.name()).collect();
        let decisions = first.at(&self.limiter(first)).check_many(&names);
        for (request, decision) in requests.into_iter().zip(decisions) {
            self.note(request, decision, 1);
        }
    }

    fn administer(&mut self, request: Request, limiter: &RateLimiter) {
        let (subject, at) = (&self.subjects[request.subject], request.at(limiter));
        let (name, generous) = (request.name(), || subject.policies[0].clone());
        let policy = match self.rng.choice(&subject.policies) {
            Some(policy) if self.rng.bool() => policy.clone(),
            _ => generous(),
        };
        let in_range = "the time is in range";
        match self.rng.u16(..1_000) {
            0..300 => at.update(policy).expect(in_range),
            // Overrides are never evicted, so passing keys get none.
            300..500 if request.key < HOT_KEYS => at.set_override(name, policy).expect(in_range),
            300..800 => at.clear_override(name).expect(in_range),
            800..830 => _ = at.sweep(),
            830..880 => _ = limiter.stats(),
            880..897 => _ = at.usage().count(),
            897..900 => save_and_restore(limiter),
            900..970 => (subject.for_key(request.key)).during(|| _ = limiter.reset(name)),
            970..994 => subject.for_key(request.key).during(|| {
                limiter.exempt(&name);
                let _ = at.check(&name);
                at.clear_override(&name).expect(in_range);
            }),
            994..996 => subject.for_all_keys.during(|| limiter.replace(policy)),
            996..998 => subject.for_all_keys.during(|| {
                limiter.replace(self.any_policy());
                limiter.replace(generous());
            }),
            _ => subject
                .for_all_keys
                .during(|| subject.add_to(self.registry)),
        }
    }

    fn any_policy(&mut self) -> Policy {
        self.subjects[self.rng.usize(..self.subjects.len())].policies[0].clone()
    }

    fn request(&mut self, index: usize) -> Request {
        let subject = &self.subjects[index];
        let now = subject.clock.now();
        let key = match self.rng.u8(..4) {
            0 => HOT_KEYS + subject.clock.steps() / 4 + self.rng.u64(..PASSING_KEYS),
            _ => self.rng.u64(..HOT_KEYS),
        };
        let lateness = match self.rng.u16(..1_000) {
            0 => self.rng.u64(..3_000),
            _ => 0,
        };
        Request {
            subject: index,
            key,
            life: subject.life_before(key),
            time: now.saturating_sub(lateness),
        }
    }

    /// Call it after making the request, whose life must not be newer than the handle.
    fn limiter(&self, request: Request) -> RateLimiter {
        let id = &self.subjects[request.subject].id;
        self.registry
            .resource(id)
            .expect("resources are never removed")
    }

    /// Records a request if it was charged and its life is certain.
    fn note(&mut self, request: Request, decision: Decision, units: u32) -> Option<usize> {
        let subject = &self.subjects[request.subject];
        let is_certain = subject.life_after(request.key) == request.life
            && !subject.may_have_evicted_since(request.time);
        if decision.would_deny() || !is_certain {
            return None;
        }
        let (admissions, slack) = (&mut self.admissions[request.subject], subject.clock.slack());
        admissions.push(Admission {
            key: request.key,
            life: request.life,
            earliest: subject.audited_time(request.time - slack),
            latest: subject.audited_time(subject.clock.now() + slack),
            units,
            credit: 0,
        });
        Some(admissions.len() - 1)
    }
}

/// Restoring only raises usage, so the audit needs no record of it.
fn save_and_restore(limiter: &RateLimiter) {
    let file = tempfile::NamedTempFile::new().expect("the temporary folder is writable");
    limiter.save(&file).expect("the file is writable");
    limiter
        .restore(&file)
        .expect("a snapshot that was just saved is valid");
}
