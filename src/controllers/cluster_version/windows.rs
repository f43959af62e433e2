//! When `spec.windows` lets a rollout start.

use std::{ops::Range, time::Duration};

use croner::{
    Cron,
    parser::{CronParser, Seconds, Year},
};
use jiff::{
    SignedDuration, Timestamp,
    civil::{Date, DateTime},
    tz::TimeZone,
};

use crate::{
    api::{
        cluster_version::{Freeze, Window},
        field_error::FieldErrors,
    },
    util::{duration, duration::YEAR},
};

/// Daylight saving moves no clock by more.
const LARGEST_SHIFT: SignedDuration = SignedDuration::from_hours(2);

#[derive(Default)]
pub struct Windows {
    schedules: Vec<Schedule>,
    freezes: Vec<Range<Timestamp>>,
}

struct Schedule {
    cron: Cron,
    length: Duration,
    zone: TimeZone,
}

impl Windows {
    pub fn parse(entries: &[Window]) -> Result<Self, FieldErrors> {
        let (mut windows, mut errors) = (Self::default(), FieldErrors::default());
        for (index, entry) in entries.iter().enumerate() {
            if let Err((field, why)) = windows.add(entry) {
                errors.add(&format!("spec.windows[{index}]{field}"), why);
            }
        }
        if errors.is_empty() { Ok(windows) } else { Err(errors) }
    }

    fn add(&mut self, entry: &Window) -> Result<(), (&'static str, String)> {
        let zone = entry.time_zone.as_deref().map_or(Ok(TimeZone::UTC), TimeZone::get).ok();
        let zone = zone.filter(|zone| !zone.is_unknown());
        let zone = zone.ok_or((".timeZone", "must be an IANA time zone, such as Europe/Berlin".into()))?;
        match entry {
            Window { schedule: Some(schedule), duration: Some(length), freeze: None, .. } => {
                let cron = cron(schedule).map_err(|why| (".schedule", why))?;
                let length = duration::within::<1, YEAR>(length).map_err(|why| (".duration", why))?;
                self.schedules.push(Schedule { cron, length, zone });
            }
            Window { schedule: None, duration: None, freeze: Some(Freeze { from, to }), .. } => {
                let start = instant(from, &zone, Ok).map_err(|why| (".freeze.from", why))?;
                let end = instant(to, &zone, Date::tomorrow).map_err(|why| (".freeze.to", why))?;
                if end <= start {
                    return Err((".freeze.to", "must be after from".into()));
                }
                self.freezes.push(start..end);
            }
            _ => return Err(("", "give either schedule and duration, or freeze".into())),
        }
        Ok(())
    }

    /// The window that is open at this time, or else the next. One with no start or end has the least or
    /// greatest timestamp.
    pub fn first_from(&self, mut time: Timestamp) -> Option<Range<Timestamp>> {
        // Each turn but the last gets past a freeze.
        loop {
            let occurrences = self.schedules.iter().filter_map(|schedule| schedule.first_from(time));
            let window = match self.schedules[..] {
                [] => Timestamp::MIN..Timestamp::MAX,
                _ => occurrences
                    .min_by_key(|window| (window.start.max(time), std::cmp::Reverse(window.end)))?,
            };
            time = time.max(window.start);
            let Some(freeze) = self.freezes.iter().find(|freeze| freeze.contains(&time)) else {
                let thaws = self.freezes.iter().map(|freeze| freeze.end).filter(|end| *end <= time);
                let frosts = self.freezes.iter().map(|freeze| freeze.start).filter(|start| time < *start);
                return Some(thaws.fold(window.start, Ord::max)..frosts.fold(window.end, Ord::min));
            };
            time = freeze.end;
        }
    }

    /// The first moment from this time on at which a rollout may start.
    pub fn opens(&self, time: Timestamp) -> Option<Timestamp> {
        self.first_from(time).map(|window| window.start.max(time))
    }
}

impl Schedule {
    /// The schedule is read on the wall clock. A time that the clock skips comes as much later, and one that
    /// it repeats counts the first time. So no day loses its window or gets two.
    fn first_from(&self, time: Timestamp) -> Option<Range<Timestamp>> {
        let earliest = time.checked_sub(self.length).ok()?;
        let before = self.zone.to_offset(earliest.checked_sub(LARGEST_SHIFT).ok()?);
        let from = before.min(self.zone.to_offset(earliest)).to_datetime(earliest);
        let starts = self.cron.iter_after(from).filter_map(|start| self.zone.to_timestamp(start).ok());
        let start = starts.into_iter().find(|start| earliest < *start)?;
        Some(start..start.checked_add(self.length).ok()?)
    }
}

fn cron(text: &str) -> Result<Cron, String> {
    let parser = CronParser::builder().seconds(Seconds::Disallowed).year(Year::Disallowed).build();
    let advice = "must be minute, hour, day of the month, month and day of the week, such as \"0 2 * * TUE\"";
    let cron = parser.parse(text).map_err(|error| format!("{advice}: {error}"))?;
    match cron.find_next_occurrence(&DateTime::constant(2000, 1, 1, 0, 0, 0, 0), true) {
        Ok(_) => Ok(cron),
        Err(_) => Err("names a day that never comes".into()),
    }
}

/// A bare date stands for the start of the day that `day` makes of it.
fn instant(
    text: &str,
    zone: &TimeZone,
    day: fn(Date) -> Result<Date, jiff::Error>,
) -> Result<Timestamp, String> {
    let local =
        || if text.contains('T') { text.parse() } else { text.parse().and_then(day).map(DateTime::from) };
    let parsed = text.parse().or_else(|_| zone.to_timestamp(local()?));
    parsed.map_err(|_| "must be a date such as 2027-12-20, or a time such as 2027-12-20T18:00".into())
}

#[cfg(test)]
mod tests;
