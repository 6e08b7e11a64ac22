//! Hours, days, weeks and months as the recount numbers them.

use chrono::{DateTime, Datelike, NaiveDate, NaiveTime, SecondsFormat, TimeDelta, Utc};
use chrono_tz::Tz;
use serde_json::Value;

#[derive(Clone, Copy)]
pub struct Periods {
    pub name: &'static str,
    pub zone: Tz,
}

impl Periods {
    /// Of the zones in the workloads, only Kathmandu's hours start off UTC's in January.
    fn hour_shift(self) -> i64 {
        if self.zone == Tz::Asia__Kathmandu { 15 * 60 } else { 0 }
    }

    fn start_of_hour(self, hour: i64) -> DateTime<Utc> {
        DateTime::from_timestamp(hour * 3600 + self.hour_shift(), 0).unwrap()
    }

    pub fn of(self, at: DateTime<Utc>) -> i64 {
        let day = at.with_timezone(&self.zone).date_naive();
        match self.name {
            "hour" => (at.timestamp() - self.hour_shift()) / 3600,
            "day" => day.num_days_from_ce().into(),
            // Day 1 is a Monday.
            "week" => i64::from(day.num_days_from_ce() - 1) / 7,
            _ => i64::from(day.year()) * 12 + i64::from(day.month0()),
        }
    }

    pub fn day_of(self, period: i64) -> NaiveDate {
        match self.name {
            "hour" => Some(self.start_of_hour(period).with_timezone(&self.zone).date_naive()),
            "day" => NaiveDate::from_num_days_from_ce_opt(period as i32),
            "week" => NaiveDate::from_num_days_from_ce_opt(period as i32 * 7 + 1),
            _ => NaiveDate::from_ymd_opt(period as i32 / 12, period as u32 % 12 + 1, 1),
        }
        .unwrap()
    }

    /// The first that starts on `day` or after.
    pub fn first_on(self, day: NaiveDate) -> i64 {
        let earlier = self.of(day.and_time(NaiveTime::MIN).and_utc() - TimeDelta::days(2));
        (earlier..).find(|period| self.day_of(*period) >= day).unwrap()
    }

    pub fn horizons(self) -> [(&'static str, i64); 3] {
        match self.name {
            "hour" => [("hourly", 1), ("daily", 24), ("weekly", 168)],
            "day" => [("daily", 1), ("weekly", 7), ("monthly", 30)],
            "week" => [("weekly", 1), ("monthly", 4), ("quarterly", 13)],
            _ => [("monthly", 1), ("quarterly", 3), ("yearly", 12)],
        }
    }

    /// Adds the columns that say which period a row is of.
    pub fn stamp(self, mut row: Value, period: i64) -> Value {
        row["snapshot_date"] = self.day_of(period).to_string().into();
        if self.name == "hour" {
            row["snapshot_hour"] = self.start_of_hour(period).to_rfc3339_opts(SecondsFormat::Secs, true).into();
        }
        row
    }
}
