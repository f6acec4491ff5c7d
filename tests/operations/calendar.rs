//! Windows that follow the calendar.

use std::time::Duration;

use ringlimit::{Error, Policy, Rate, RateLimiter};

const FIXED: &str = "fixed-window-counter";

fn policy(limits: &str, zone: &str) -> Policy {
    Policy::parse(FIXED, limits)
        .unwrap()
        .in_time_zone(zone)
        .unwrap()
}

fn time(text: &str) -> Duration {
    Duration::from_millis(text.parse::<jiff::Timestamp>().unwrap().as_millisecond() as u64)
}

#[test]
fn quota_returns_at_midnight_in_the_zone() {
    for (limits, zone, spent, renewed) in [
        ("2/month", "UTC", "2027-02-28T12:00Z", "2027-03-01T00:00Z"),
        ("2/month", "UTC", "2028-02-01T00:00Z", "2028-03-01T00:00Z"),
        (
            "2/month",
            "Asia/Tokyo",
            "2026-12-31T23:59+09",
            "2027-01-01T00:00+09",
        ),
        (
            "2/3 months",
            "Europe/Berlin",
            "2027-02-10T10:00+01",
            "2027-04-01T00:00+02",
        ),
        (
            "2/year",
            "Asia/Kathmandu",
            "2027-06-01T00:00Z",
            "2028-01-01T00:00+05:45",
        ),
        (
            "2/day",
            "Asia/Tokyo",
            "2027-01-02T23:00+09",
            "2027-01-03T00:00+09",
        ),
        (
            "2/week",
            "Europe/Berlin",
            "2027-01-02T12:00+01",
            "2027-01-04T00:00+01",
        ),
        // Days of 23 and 25 hours, a midnight that is skipped, and a whole day that is.
        (
            "2/day",
            "America/New_York",
            "2026-03-08T00:00-05",
            "2026-03-09T00:00-04",
        ),
        (
            "2/day",
            "America/New_York",
            "2026-11-01T00:00-04",
            "2026-11-02T00:00-05",
        ),
        (
            "2/day",
            "America/Sao_Paulo",
            "2018-11-03T12:00-03",
            "2018-11-04T01:00-02",
        ),
        (
            "2/day",
            "Pacific/Apia",
            "2011-12-29T12:00-10",
            "2011-12-31T00:00+14",
        ),
        // Clocks went back from 00:01 to 23:01.
        (
            "2/day",
            "America/St_Johns",
            "2010-11-06T23:30-03:30",
            "2010-11-08T00:00-03:30",
        ),
        (
            "2/week",
            "America/New_York",
            "1970-01-01T00:00Z",
            "1970-01-05T00:00-05",
        ),
    ] {
        let (limiter, [spent, renewed]) = (
            RateLimiter::with_policy(policy(limits, zone)),
            [spent, renewed].map(time),
        );
        assert_eq!(
            limiter.at(spent).check_n("a", 2).reset_after(),
            renewed - spent,
            "{limits} in {zone}"
        );
        let tick = Duration::from_millis(1);
        assert_eq!(limiter.at(renewed - tick).sweep(), 0);
        assert_eq!(
            limiter.at(renewed - tick).check("a").retry_after(),
            Some(tick)
        );
        assert_eq!(limiter.at(renewed).check("a").remaining(), 1);
    }
}

#[test]
fn usage_carries_into_a_calendar_window_and_a_refund_stays_in_its_own() {
    let limiter = RateLimiter::with_policy(Policy::parse(FIXED, "5/h").unwrap());
    let at = |text| limiter.at(time(text));
    let [early, late] = [1, 2].map(|cost| at("2027-01-30T10:00Z").reserve("a", cost).unwrap());
    at("2027-01-30T10:30Z")
        .update(Policy::parse(FIXED, "9/month").unwrap())
        .unwrap();
    assert_eq!(at("2027-01-31T10:00Z").refund(early, 1), Ok(1));
    assert_eq!(at("2027-01-31T23:59Z").check("a").remaining(), 6);
    assert_eq!(at("2027-02-01T00:00Z").check_n("a", 4).remaining(), 5);
    assert_eq!(at("2027-02-01T00:00Z").refund(late, 2), Ok(0));
}

#[test]
fn it_limits_on_the_live_clock_and_at_the_end_of_time() {
    let limiter = RateLimiter::with_policy(policy("2/30 years", "Asia/Tokyo"));
    assert_eq!(
        (0..5)
            .filter(|_| limiter.check("live").is_allowed())
            .count(),
        2
    );
    assert_eq!(limiter.sweep(), 0);
    for seconds in [249_999_999_999, 253_402_300_800, 10_000_000_000_000] {
        assert_eq!(
            [0; 3].map(|_| limiter.allow(seconds, seconds)),
            [true, true, false]
        );
    }
}

#[cfg(feature = "snapshot")]
#[test]
fn a_snapshot_knows_where_its_window_ends() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let [before, after] =
        [(); 2].map(|()| RateLimiter::with_policy(policy("2/month", "Asia/Tokyo")));
    assert!(
        before
            .at(time("2027-01-01T00:00+09"))
            .check_n("a", 2)
            .is_allowed()
    );
    before.save(&file).unwrap();
    after.restore(&file).unwrap();
    assert_eq!(
        after
            .at(time("2027-01-31T23:59+09"))
            .check("a")
            .retry_after(),
        Some(Duration::from_secs(60))
    );
}

#[test]
fn what_cannot_follow_the_calendar_is_an_error() {
    let zoned = |strategy, limits, zone| Policy::parse(strategy, limits)?.in_time_zone(zone);
    assert_eq!(
        zoned(FIXED, "2/d", "Tokyo"),
        Err(Error::UnknownTimeZone("Tokyo".to_owned()))
    );
    for refused in [
        Policy::parse("sliding-window-log", "2/month"),
        Policy::parse("token-bucket", "2/year"),
        zoned("token-bucket", "2/d", "UTC"),
        zoned(FIXED, "2/36h", "UTC"),
    ] {
        assert!(
            matches!(refused, Err(Error::InvalidCalendar(_))),
            "{refused:?}"
        );
    }
    assert!(
        "2/month"
            .parse::<Rate>()
            .unwrap_err()
            .to_string()
            .contains("vary in length")
    );
    assert_eq!(
        policy("2/month", "asia/tokyo").to_string(),
        "2/1mo in Asia/Tokyo fixed-window-counter"
    );
}

#[test]
fn a_plan_shares_a_calendar_window_only_in_the_same_zone() {
    let monthly = |limits| Policy::parse("fixed-window-counter", limits).unwrap();
    let free = RateLimiter::with_policy(monthly("10/month"));
    let pro = free.plan(monthly("100/month")).unwrap();
    assert_eq!(pro.check_n("acme", 60).remaining(), 40);
    assert_eq!(pro.check("acme").remaining(), 39);
    assert!(!free.check("acme").is_allowed());
    for other in [
        monthly("100/30d"),
        monthly("100/month").in_time_zone("Asia/Tokyo").unwrap(),
    ] {
        assert!(matches!(free.plan(other), Err(Error::PlanMismatch { .. })));
    }
}
