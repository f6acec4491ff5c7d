use crate::support::{replay, summary, understood};

fn table(time: &str) -> String {
    format!("user,timestamp\na,\"{time}\"\n")
}

#[track_caller]
fn millis(flags: &[&str], time: &str) -> u64 {
    summary(flags, table(time))["first_ms"].as_u64().unwrap()
}

#[test]
fn one_instant_is_the_same_in_every_form() {
    for time in [
        "1773480600.29",
        "1773480600.2909",
        "1773480600290",
        "1773480600290999",
        "1773480600290999999",
        "1.77348060029e9",
        "1,773,480,600.29",
        "1773480600,29",
        "2026-03-14T09:30:00.29Z",
        "2026-03-14t09:30:00.290999999z",
        "2026-03-14T15:00:00.29+05:30",
        "2026-03-13T23:30:00.29-1000",
        "2026-03-14 10:30:00.29+01",
        "2026-03-14 09:30:00.29",
        "2026-03-14 09:30:00.29 UTC",
        "2026-03-14 10:30:00.29 +01:00",
        "2026/03/14 09:30:00.29",
        "14.03.2026 09:30:00.29",
        "14/Mar/2026:02:30:00.29 -0700",
        "[14/Mar/2026:09:30:00.29 +0000]",
    ] {
        assert_eq!(millis(&[], time), 1_773_480_600_290, "{time}");
    }
    assert_eq!(
        millis(&[], "Sat, 14 Mar 2026 09:30:00 GMT"),
        1_773_480_600_000
    );
}

#[test]
fn a_fraction_is_not_rounded_down_through_a_float() {
    assert_eq!(millis(&[], "1.001"), 1_001);
}

#[test]
fn a_unit_can_be_given() {
    assert_eq!(millis(&["--time-unit", "ms"], "1500"), 1_500);
    assert_eq!(
        millis(&["--time-unit", "s"], "10000000000000"),
        10_000_000_000_000_000
    );
}

#[test]
fn a_zone_applies_only_to_dates_that_name_none() {
    let flags = ["--time-zone", "-05:00"];
    assert_eq!(millis(&flags, "2026-03-14 04:30:00"), 1_773_480_600_000);
    assert_eq!(millis(&flags, "2026-03-14T09:30:00Z"), 1_773_480_600_000);
}

#[test]
fn day_and_month_are_never_guessed() {
    for text in [
        table("03/04/2026 09:30:00"),
        "a,03/04/2026 09:30:00\n".to_owned(),
    ] {
        replay(&[], text).fails_with(&["03/04/2026 09:30:00", "--time-format"]);
    }
    let flags = ["--time-format", "%m/%d/%Y %H:%M"];
    assert_eq!(millis(&flags, "3/14/2026 9:30"), 1_773_480_600_000);
}

#[test]
fn times_that_a_spreadsheet_respelled_are_not_misread() {
    replay(&[], table("1.77348E+09")).fails_with(&["rounded by a spreadsheet"]);
    replay(&[], table("46095.3958333333")).fails_with(&["--time-unit days"]);
    assert_eq!(
        millis(&["--time-unit", "days"], "46095.3958333333"),
        1_773_480_600_000
    );
}

#[test]
fn what_is_no_time_is_skipped() {
    let times = [
        "-1",
        "NaN",
        "inf",
        "1e99",
        "1 2",
        "99999999999999999999",
        "2026-03-14",
        "2026-02-30T00:00:00Z",
        "1969-12-31T23:59:59.9999Z",
        "14.03.26 09:30:00",
    ];
    let rows = times.map(|time| format!("b,{time}\n")).concat();
    assert_eq!(understood(&[], table("1") + &rows), "a*1 @1000..1000 -10");
    assert_eq!(
        understood(&["--time-unit", "s"], "a,1\nb,10000000000001\n"),
        "a*1 @1000..1000 -1"
    );
}
