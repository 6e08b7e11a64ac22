use fastrand::Rng;

use super::*;

/// A cumulative model as it is configured now.
struct Settings {
    is_there: bool,
    /// The number in each metric's name, and one that decides what it counts.
    metrics: Vec<(u32, u32)>,
    least: u32,
}

impl Settings {
    fn describe(&self, name: &str) -> String {
        let metric = |(number, meaning): &(u32, u32)| {
            let agg = ["sum", "count_distinct", "max"][*meaning as usize % 3];
            format!("{{ name = 'm{number}', agg = '{agg}', of = 'n', where = 'id <> {meaning}' }}")
        };
        let metrics = Vec::from_iter(self.metrics.iter().map(metric));
        let others = format!(", where = 'n > {}', extra_columns = ['totals']", self.least);
        let described = model(name, &Vec::from_iter(metrics.iter().map(String::as_str)), &others);
        if self.is_there { described } else { String::new() }
    }

    /// Makes a random change, and returns the flags that carry it out.
    fn change(&mut self, rng: &mut Rng, name: &str, step: u32) -> String {
        let (replay, at) = (format!("--replay --model {name}"), rng.usize(..self.metrics.len()));
        let replayed = match rng.u8(..6) {
            _ if !self.is_there => (self.is_there = true, None).1,
            0 if name != "users" => (self.is_there = false, None).1,
            1 => return (self.least = 1 + step % 3, replay).1,
            2 if self.metrics.len() > 1 => (self.metrics.remove(at), None).1,
            3 => (self.metrics[at].0 = 100 + step, None).1,
            4 => (self.metrics[at].1 = 2 + step, Some(self.metrics[at].0)).1,
            _ => (self.metrics.push((100 + step, 2 + step)), Some(100 + step)).1,
        };
        replayed.map_or(String::new(), |number| format!("{replay} --metric m{number}"))
    }
}

#[test]
fn any_changes_between_batches_of_events_end_as_a_fresh_build() {
    for seed in 0..4 {
        let (mut rng, names) = (Rng::with_seed(seed), ["users", "buyers"]);
        let mut models = [true, false].map(|is_there| Settings { is_there, metrics: vec![(0, 0), (1, 1)], least: 0 });
        let mut pipeline = built(&[&models[0].describe("users")]);
        for step in 0..12 {
            let (which, day) = (rng.usize(..2), rng.u32(1..=DAYS));
            let flags = if rng.u8(..4) == 0 && models[1].is_there {
                pipeline.write(&file(day), events(day, rng.u64(1..1000)));
                format!("--reread --from 2026-03-0{day} --to 2026-03-0{day}")
            } else {
                models[which].change(&mut rng, names[which], step)
            };
            configure(&pipeline, &[&models[0].describe(names[0]), &models[1].describe(names[1])]);
            pipeline.write(&format!("in/late-{step}.jsonl"), events(rng.u32(1..=DAYS), rng.u64(1..1000)));
            pipeline.set("state.shards", rng.u8(1..4)).ok(&format!("backfill {flags}"));
            if step % 4 == 3 {
                assert_as_fresh(&pipeline, &names[..1 + usize::from(models[1].is_there)]);
            }
        }
    }
}
