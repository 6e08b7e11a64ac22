//! A made-up product's life, for demos: its users' events, and the changes to their accounts.

mod timeline;
mod user;

use anyhow::Result;
use dayroll_core::calendar::{Day, Instant};
use dayroll_engine::progress::{self, Unit};

pub use self::timeline::launch;
use self::user::{Account, Event, Traits, User};
use super::{Outlet, action, timestamp};

/// Every user, and a day's events, are held in memory.
pub const MAX_USERS: u64 = 1_000_000;

pub struct Product {
    seed: u64,
    users: u64,
    random: fastrand::Rng,
    /// Events that have happened and not yet arrived.
    in_transit: Vec<Event>,
}

impl Product {
    pub fn new(seed: u64, users: u64) -> Self {
        Self { seed, users, random: fastrand::Rng::with_seed(seed), in_transit: Vec::new() }
    }

    /// Writes what arrives within `days` UTC days, in the order of arrival, and says how many events that is.
    pub fn history(
        &mut self,
        first: Day,
        days: i32,
        events: &mut dyn Outlet,
        accounts: &mut dyn Outlet,
    ) -> Result<u64> {
        let (mut users, mut changes, mut written) = (Vec::<User>::new(), Vec::new(), 0);
        let bar = progress::bar("generating users", self.users, Unit::Records);
        let mut dates = timeline::dates(first, days, self.users).into_iter().peekable();
        while let Some(date) = dates.next() {
            users.iter_mut().for_each(|user| user.live(&date, &mut self.in_transit, &mut changes));
            for id in users.len() as u64 + 1..=date.users {
                users.push(User::sign_up(Traits::new(self.seed, id), &date, &mut self.in_transit, &mut changes));
            }
            // Those who sign up tomorrow, and as many who never will.
            let visitors =
                (date.users + 1..=dates.peek().map_or(0, |next| next.users)).flat_map(|id| [id, id + self.users]);
            self.in_transit.extend(visitors.filter_map(|id| Traits::new(self.seed, id).look_around(&date)));
            changes.sort_by_key(|account| account.time);
            changes.drain(..).try_for_each(|account| put_account(&account, accounts))?;
            written += self.deliver(date.end, events)?;
            bar.set_position(date.users);
        }
        accounts.flush()?;
        events.flush()?;
        Ok(written)
    }

    /// Writes the history's events that arrive after its end, and says how many there are.
    pub fn stragglers(&mut self, outlet: &mut dyn Outlet) -> Result<u64> {
        let written = self.deliver(Instant(i64::MAX), outlet)?;
        outlet.flush()?;
        Ok(written)
    }

    /// One live event, most likely of a user who stays long.
    pub fn emit(&mut self, time: Instant, outlet: &mut dyn Outlet) -> Result<()> {
        let drawn = (0..16).map(|_| Traits::new(self.seed, self.random.u64(1..=self.users)));
        let user = drawn.max_by(|one, other| one.stay.total_cmp(&other.stay)).expect("some were drawn");
        put_event(&user.event(time, action(&mut self.random)), outlet)
    }

    fn deliver(&mut self, before: Instant, outlet: &mut dyn Outlet) -> Result<u64> {
        self.in_transit.sort_by_key(|event| event.arrival);
        let arrived = self.in_transit.partition_point(|event| event.arrival < before);
        self.in_transit.drain(..arrived).try_for_each(|event| put_event(&event, outlet))?;
        Ok(arrived as u64)
    }
}

fn put_event(event: &Event, outlet: &mut dyn Outlet) -> Result<()> {
    let (Event { user, kind, platform, .. }, time) = (event, timestamp(event.time));
    let amount = event.amount.map(|amount| format!(r#","amount":{amount}"#)).unwrap_or_default();
    let signed_in = if event.is_signed_in { format!(r#""user_id":{user},"#) } else { String::new() };
    let rest = format!(r#""event_type":"{kind}","event_time":"{time}","platform":"{platform}"{amount}"#);
    let json = format!(r#"{{{signed_in}"anonymous_id":"device-{user}",{rest}}}"#);
    outlet.put(*user, json.as_bytes())
}

fn put_account(account: &Account, outlet: &mut dyn Outlet) -> Result<()> {
    let (Account { user, country, .. }, plan, time) = (account, account.plan.name(), timestamp(account.time));
    let json = format!(r#"{{"user_id":{user},"country":"{country}","plan":"{plan}","updated_at":"{time}"}}"#);
    outlet.put(*user, json.as_bytes())
}
