//! One user of the made-up product: who they are, and what they do on a day.

use std::ops::Range;

use dayroll_core::calendar::Instant;
use fastrand::Rng;

use super::timeline::Date;

const SECOND: i64 = 1_000_000;
const HOUR: i64 = 3600 * SECOND;
const LATE_SHARE: f64 = 0.03;
const LATE_BY: Range<i64> = HOUR..72 * HOUR;
const PRICES: [&str; 4] = ["4.99", "9.99", "19.99", "49.00"];
const PLATFORMS: [(&str, u32); 3] = [("web", 40), ("android", 35), ("ios", 25)];
const COUNTRIES: [(&str, u32); 5] = [("US", 42), ("IN", 26), ("DE", 17), ("JP", 11), ("BR", 4)];
/// The launch is in Brazil.
const COUNTRIES_AFTER_LAUNCH: [(&str, u32); 5] = [("US", 25), ("IN", 16), ("DE", 9), ("JP", 5), ("BR", 45)];

#[derive(Clone, Copy, PartialEq)]
pub enum Plan {
    Free,
    Pro,
    Team,
}

impl Plan {
    pub fn name(self) -> &'static str {
        match self {
            Self::Free => "free",
            Self::Pro => "pro",
            Self::Team => "team",
        }
    }

    /// Of a purchase in one visit.
    fn chance(self) -> f64 {
        match self {
            Self::Free => 0.02,
            Self::Pro => 0.08,
            Self::Team => 0.2,
        }
    }
}

pub struct Event {
    pub user: u64,
    /// Otherwise it has only the id of their device.
    pub is_signed_in: bool,
    pub time: Instant,
    pub arrival: Instant,
    pub kind: &'static str,
    pub platform: &'static str,
    pub amount: Option<&'static str>,
}

/// A row of the dimension, as of `time`.
pub struct Account {
    pub user: u64,
    pub time: Instant,
    pub country: &'static str,
    pub plan: Plan,
}

/// What follows from the seed and the id alone, so that a trickle agrees with a history.
pub struct Traits {
    pub id: u64,
    platform: &'static str,
    /// The chance of a visit on a weekday, until they lapse.
    habit: f64,
    /// Days from sign-up until they lapse. The tail is long: one in √(1 + n) stays for n days.
    pub stay: f64,
    random: Rng,
}

impl Traits {
    pub fn new(seed: u64, id: u64) -> Self {
        // Seeds that lie close together would give users alike.
        let mut random = Rng::with_seed(Rng::with_seed(seed).u64(..) ^ Rng::with_seed(id).u64(..).rotate_left(32));
        let (platform, habit, draw) = (pick(&PLATFORMS, &mut random), 0.35 + 0.6 * random.f64(), 1.0 - random.f64());
        Self { id, platform, habit, stay: 1.0 / (draw * draw) - 1.0, random }
    }

    pub fn event(&self, time: Instant, kind: &'static str) -> Event {
        Event { user: self.id, is_signed_in: true, time, arrival: time, kind, platform: self.platform, amount: None }
    }

    /// Half have a look at the product before they have an account.
    pub fn look_around(mut self, date: &Date) -> Option<Event> {
        let time = Instant(date.start.0 + self.random.i64(0..24 * 3600) * SECOND);
        self.random.bool().then(|| Event { is_signed_in: false, ..self.event(time, "view") })
    }
}

pub struct User {
    traits: Traits,
    country: &'static str,
    plan: Plan,
    /// Days since sign-up.
    age: f64,
}

impl User {
    pub fn sign_up(mut traits: Traits, date: &Date, events: &mut Vec<Event>, accounts: &mut Vec<Account>) -> Self {
        let countries = if date.since_launch.is_some() { &COUNTRIES_AFTER_LAUNCH } else { &COUNTRIES };
        let mut user = Self { country: pick(countries, &mut traits.random), traits, plan: Plan::Free, age: 0.0 };
        let time = user.time_on(date);
        accounts.push(user.account(time));
        events.push(user.traits.event(time, "sign_up"));
        user.visit(time, events);
        user
    }

    /// Each day after sign-up.
    pub fn live(&mut self, date: &Date, events: &mut Vec<Event>, accounts: &mut Vec<Account>) {
        self.age += 1.0;
        let has_lapsed = self.age > self.traits.stay;
        let chance = if has_lapsed { 0.003 + 0.1 * date.buzz() } else { self.traits.habit };
        let weekend = if self.traits.platform == "web" { 0.5 } else { 0.85 };
        let visits = self.happens(if date.is_weekend { chance * weekend } else { chance });
        let time = self.time_on(date);
        let before = self.plan;
        let plan = match before {
            Plan::Pro | Plan::Team if has_lapsed && self.happens(0.1) => Plan::Free,
            Plan::Free if visits && self.happens(0.02) => Plan::Pro,
            Plan::Pro if visits && self.happens(0.015) => Plan::Team,
            Plan::Team if self.happens(0.005) => Plan::Pro,
            plan => plan,
        };
        if plan != before {
            self.plan = plan;
            accounts.push(self.account(time));
        }
        if visits {
            self.visit(time, events);
        }
    }

    /// A few events within half an hour. A phone that is offline sends them later.
    fn visit(&mut self, mut time: Instant, events: &mut Vec<Event>) {
        let is_late = self.traits.platform != "web" && self.happens(LATE_SHARE);
        let delay = if is_late { self.traits.random.i64(LATE_BY) } else { 0 };
        let (actions, buys) = (self.traits.random.u32(1..=5), self.happens(self.plan.chance()));
        for step in 0..actions + u32::from(buys) {
            let random = &mut self.traits.random;
            time.0 += random.i64(5..300) * SECOND;
            let amount = (step == actions).then(|| PRICES[random.u32(..PRICES.len() as u32) as usize]);
            let kind = if amount.is_some() { "purchase" } else { crate::generate::action(random) };
            events.push(Event { arrival: Instant(time.0 + delay), amount, ..self.traits.event(time, kind) });
        }
    }

    /// Likeliest at midday, and early enough for a visit to end on that day.
    fn time_on(&mut self, date: &Date) -> Instant {
        let mut half = || self.traits.random.i64(0..23 * 1800);
        Instant(date.start.0 + (half() + half()) * SECOND)
    }

    fn happens(&mut self, chance: f64) -> bool {
        self.traits.random.f64() < chance
    }

    fn account(&self, time: Instant) -> Account {
        Account { user: self.traits.id, time, country: self.country, plan: self.plan }
    }
}

/// By weight.
fn pick(choices: &[(&'static str, u32)], random: &mut Rng) -> &'static str {
    let mut left = random.u32(..choices.iter().map(|(_, weight)| weight).sum::<u32>());
    let chosen = choices.iter().find(|(_, weight)| left.checked_sub(*weight).map(|rest| left = rest).is_none());
    chosen.expect("the draw is below the sum").0
}
