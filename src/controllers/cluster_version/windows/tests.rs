use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;

fn parse(entries: Value) -> Result<Windows, String> {
    Windows::parse(&serde_json::from_value::<Vec<Window>>(entries).unwrap())
        .map_err(|errors| errors.to_string())
}

fn every(schedule: &str, duration: &str, zone: &str) -> Value {
    json!({"schedule": schedule, "duration": duration, "timeZone": zone})
}

fn freeze(from: &str, to: &str) -> Value {
    json!({"freeze": {"from": from, "to": to}, "timeZone": "Europe/Berlin"})
}

#[test]
fn the_open_or_next_window() {
    let (tuesday, nightly) =
        (every("0 2 * * TUE", "3h", "Europe/Berlin"), every("30 2 * * *", "20m", "Europe/Berlin"));
    let christmas = freeze("2027-12-20", "2028-01-04");
    // All in UTC. Berlin's clocks go forward on 28 March 2027, and back on 31 October.
    for (entries, now, expected) in [
        (json!([]), "2027-01-04T00:00", ".."),
        (json!([tuesday]), "2027-01-04T00:00", "01-05T01:00..01-05T04:00"),
        (json!([tuesday]), "2027-01-05T01:00", "01-05T01:00..01-05T04:00"),
        (json!([tuesday]), "2027-01-05T03:59", "01-05T01:00..01-05T04:00"),
        (json!([tuesday]), "2027-01-05T04:00", "01-12T01:00..01-12T04:00"),
        (json!([tuesday]), "2027-07-01T00:00", "07-06T00:00..07-06T03:00"),
        (json!([nightly]), "2027-03-27T12:00", "03-28T01:30..03-28T01:50"),
        (json!([nightly]), "2027-03-28T01:49", "03-28T01:30..03-28T01:50"),
        (json!([nightly]), "2027-10-30T12:00", "10-31T00:30..10-31T00:50"),
        (json!([nightly]), "2027-10-31T01:10", "11-01T01:30..11-01T01:50"),
        (
            json!([every("0 22 * * fri", "2d8h", "America/New_York")]),
            "2027-01-04T00:00",
            "01-02T03:00..01-04T11:00",
        ),
        (json!([every("0 9 * * 0", "1h", "Asia/Kolkata")]), "2027-01-01T00:00", "01-03T03:30..01-03T04:30"),
        (json!([every("0 0 * * TUE#2", "1h", "UTC")]), "2027-01-01T00:00", "01-12T00:00..01-12T01:00"),
        (
            json!([{"schedule": "0 0 29 2 *", "duration": "1h"}]),
            "2027-01-01T00:00",
            "02-29T00:00..02-29T01:00",
        ),
        (json!([nightly, tuesday]), "2027-01-05T01:35", "01-05T01:00..01-05T04:00"),
        (json!([christmas]), "2027-01-01T00:00", "..12-19T23:00"),
        (json!([christmas]), "2028-01-04T22:59", "01-04T23:00.."),
        (json!([tuesday, christmas]), "2027-12-15T00:00", "01-11T01:00..01-11T04:00"),
        (
            json!([tuesday, freeze("2027-01-05T03:00", "2027-01-05T04:30")]),
            "2027-01-04T00:00",
            "01-05T01:00..01-05T02:00",
        ),
        (
            json!([tuesday, freeze("2027-01-05T03:00", "2027-01-05T03:30:00Z")]),
            "2027-01-05T02:00",
            "01-05T03:30..01-05T04:00",
        ),
        (json!([tuesday, freeze("2027-01-01", "9000-01-01")]), "2027-01-05T02:00", "never"),
    ] {
        let shown = |time: Timestamp| match time {
            _ if [Timestamp::MIN, Timestamp::MAX].contains(&time) => String::new(),
            time => time.strftime("%m-%dT%H:%M").to_string(),
        };
        let found = parse(entries.clone()).unwrap().first_from(format!("{now}Z").parse().unwrap());
        let found =
            found.map_or("never".into(), |window| format!("{}..{}", shown(window.start), shown(window.end)));
        assert_eq!(found, expected, "{entries} at {now}");
    }
}

#[test]
fn a_bad_entry_is_refused_by_field() {
    for (entry, expected) in [
        (every("0 25 * * *", "1h", "UTC"), "[0].schedule: must be minute, hour"),
        (every("0 0 2 * * TUE", "1h", "UTC"), "[0].schedule: must be"),
        (every("CRON_TZ=UTC 0 2 * * *", "1h", "UTC"), "[0].schedule: must be"),
        (every("*/0 ü * * *", "1h", "UTC"), "[0].schedule: must be"),
        (every("0 0 30 2 *", "1h", "UTC"), "[0].schedule: names a day that never comes"),
        (every("0 2 * * *", "0s", "UTC"), "[0].duration: must be from 1s"),
        (every("0 2 * * *", "999999d", "UTC"), "[0].duration: must be from 1s"),
        (every("0 2 * * *", "1h", "Berlin"), "[0].timeZone: must be an IANA"),
        (every("0 2 * * *", "1h", "../../etc/passwd"), "[0].timeZone: must be an IANA"),
        (freeze("2027-02-30", "2027-03-01"), "[0].freeze.from: must be a date"),
        (freeze("2027-02-01", "9999-12-31"), "[0].freeze.to: must be a date"),
        (freeze("2027-02-02", "2027-02-01"), "[0].freeze.to: must be after from"),
        (json!({"schedule": "0 2 * * *"}), "[0]: give either"),
    ] {
        let error = parse(json!([entry])).err().unwrap_or_default();
        assert!(error.contains(expected), "{entry}: {error}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 300, rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

    /// Around the days on which clocks change, against a list of each day's window.
    #[test]
    fn a_rollout_starts_at_the_first_minute_that_is_in_a_window_and_in_no_freeze(
        (zone, change) in prop::sample::select(&[
            ("Europe/Berlin", "2027-03-28"), ("Europe/Berlin", "2027-10-31"), ("America/Santiago", "2027-09-05"),
            ("Australia/Lord_Howe", "2027-04-04"), ("Australia/Lord_Howe", "2027-10-03"), ("Antarctica/Troll", "2027-03-28"),
        ][..]),
        dailies in prop::collection::vec((0i8..4, 0i8..60, 1i64..200), 1..3),
        freezes in prop::collection::vec((-1500i64..1500, 1i64..900), 0..3),
        now in -1500i64..900,
    ) {
        let (change, tz): (Date, _) = (change.parse().unwrap(), TimeZone::get(zone).unwrap());
        let minute = |number: i64| tz.to_timestamp(change.into()).unwrap() + SignedDuration::from_mins(number);
        let schedules = dailies.iter().map(|(hour, minute, length)| every(&format!("{minute} {hour} * * *"), &format!("{length}m"), zone));
        let frozen = freezes.iter().map(|(from, length)| freeze(&minute(*from).to_string(), &minute(from + length).to_string()));
        let windows = parse(schedules.chain(frozen).collect()).unwrap();

        let days = (-3..5).map(|days| change + jiff::Span::new().days(days));
        let listed: Vec<_> = days.flat_map(|day| dailies.iter().map(move |daily| (day, daily))).map(|(day, (hour, minute, length))| {
            let start = tz.to_timestamp(day.at(*hour, *minute, 0, 0)).unwrap();
            start..start + SignedDuration::from_mins(*length)
        }).collect();
        let is_open = |number: &i64| {
            listed.iter().any(|window| window.contains(&minute(*number)))
                && !freezes.iter().any(|(from, length)| (*from..from + length).contains(number))
        };
        let first = (now..).find(is_open).unwrap();
        prop_assert_eq!(windows.opens(minute(now)), Some(minute(first)));
        let end = windows.first_from(minute(now)).unwrap().end;
        prop_assert!((first..).take_while(|number| minute(*number) < end).all(|number| is_open(&number)));
    }
}
