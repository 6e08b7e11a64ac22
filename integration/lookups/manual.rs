//! The examples that open the manual's pages give the tables that those show.

use serde_json::Value;

use crate::support::{Pipeline, repository};

fn assert_example(page: &str, folders: &[&str], table: &str) {
    let page = std::fs::read_to_string(repository("docs").join(page)).unwrap();
    let blocks = |language: &str| {
        let rests = page.split(&format!("```{language}\n")).skip(1).map(str::to_owned).collect::<Vec<_>>();
        Vec::from_iter(rests.iter().map(|rest| rest.split_once("```").unwrap().0.to_owned()))
    };
    let pipeline = Pipeline::new(&blocks("toml")[0]);
    folders.iter().zip(blocks("csv")).for_each(|(folder, text)| pipeline.write(&format!("{folder}/1.csv"), text));
    pipeline.ok("backfill");

    let lines = page.lines().skip_while(|line| !line.starts_with('|')).take_while(|line| line.starts_with('|'));
    let mut shown =
        lines.map(|line| Vec::from_iter(line.trim_matches('|').split('|').map(|cell| cell.trim().to_owned())));
    let (names, rows) = (shown.next().unwrap(), pipeline.table(table));
    assert_eq!(names, Vec::from_iter(rows[0].as_object().unwrap().keys().cloned()));
    let text = |value: &Value| if value.is_null() { String::new() } else { value.to_string().replace('"', "") };
    let found = rows.iter().map(|row| Vec::from_iter(names.iter().map(|name| text(&row[name]))));
    assert_eq!(Vec::from_iter(found), Vec::from_iter(shown.skip(1)));
}

#[test]
fn lookups() {
    assert_example("lookups.md", &["events", "plan_changes"], "users");
}

#[test]
fn rollups() {
    assert_example("rollups.md", &["events"], "actives_by_country");
}
