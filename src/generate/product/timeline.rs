//! The made-up product's calendar: weekends, the launch, and each day's sign-ups.

use dayroll_core::calendar::{Calendar, Day, Instant};

pub struct Date {
    pub start: Instant,
    pub end: Instant,
    pub is_weekend: bool,
    /// In days. None before the launch.
    pub since_launch: Option<i32>,
    /// The users so far, by this day's end.
    pub users: u64,
}

impl Date {
    /// 1 on the day of the launch, and fading fast.
    pub fn buzz(&self) -> f64 {
        self.since_launch.map(|days| 1.0 + f64::from(days) / 4.0).map_or(0.0, |fade| 1.0 / (fade * fade))
    }
}

/// Two thirds of the way.
pub fn launch(first: Day, days: i32) -> Day {
    first + days * 2 / 3
}

/// Sign-ups grow steadily, dip at weekends, leap at the launch and stay higher. They add up to `users`.
pub fn dates(first: Day, days: i32, users: u64) -> Vec<Date> {
    let (launch, mut total) = (launch(first, days), 0.0);
    let weigh = |day: Day| {
        let date = Date {
            start: Calendar::UTC.start_of(day),
            end: Calendar::UTC.start_of(day + 1),
            // Day 0 was a Thursday.
            is_weekend: matches!(day.0.rem_euclid(7), 2 | 3),
            since_launch: (day >= launch).then_some(day.0 - launch.0),
            users: 0,
        };
        let trend = 1.0 + f64::from(day.0 - first.0) / f64::from(days);
        let launched = if day >= launch { 1.3 + 3.0 * date.buzz() } else { 1.0 };
        total += trend * launched * if date.is_weekend { 0.75 } else { 1.0 };
        (date, total)
    };
    let weighed: Vec<_> = first.through(first + (days - 1)).map(weigh).collect();
    weighed.into_iter().map(|(date, so_far)| Date { users: (so_far / total * users as f64) as u64, ..date }).collect()
}
