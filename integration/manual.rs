//! The manual's worked examples, followed as a reader would, in an empty folder:
//!
//! - a `csv` or `toml` block goes at the end of the file that the text before it names last;
//! - an `sh` block is run, and a `text` block after it must be among what it prints;
//! - an `sql` block is run in DuckDB, and must give the table after it.

use std::fs;
use std::path::Path;

use serde_json::json;

use crate::support::{Pipeline, Process, assert_mentions, python, repository, service};

/// Says how many results it checked.
fn follow(page: &str) -> usize {
    let pipeline = Pipeline::new("");
    pipeline.remove("dayroll.toml");
    let parts: Vec<&str> = page.split("```").collect();
    let (mut printed, mut checked) = (String::new(), 0);
    for at in (1..parts.len()).step_by(2) {
        let (before, (language, block), after) = (parts[at - 1], parts[at].split_once('\n').unwrap(), parts[at + 1]);
        match language {
            "csv" | "toml" => {
                let mut quoted = before.rsplit('`').skip(1).step_by(2);
                let name = quoted.find(|name| name.ends_with(language)).expect("the text names the file");
                let so_far = fs::read_to_string(pipeline.path(name)).unwrap_or_default();
                pipeline.write(name, so_far + block);
            }
            "sh" => {
                let path = format!("{}:{}", pipeline.program.parent().map(Path::display).unwrap(), service("PATH"));
                let mut shell = pipeline.command_after(&format!("set -e\n{block}exit"), "");
                printed = Process::start(shell.env("PATH", path)).wait().succeeded().stdout;
            }
            "text" => {
                assert_mentions(&printed, &[block]);
                checked += 1;
            }
            "sql" => {
                let lines = after.trim_start().lines().take_while(|line| line.starts_with('|'));
                let rows = lines.filter(|line| !line.starts_with("|--"));
                let shown: Vec<Vec<_>> =
                    rows.map(|row| row[1..].split_terminator('|').map(str::trim).collect()).collect();
                assert_eq!(python("query_in_folder", json!([pipeline.path(""), block])), json!(shown), "{block}");
                checked += 1;
            }
            _ => panic!("a block of {language:?} would go unchecked"),
        }
    }
    checked
}

fn page(name: &str) -> String {
    fs::read_to_string(repository(&format!("docs/{name}.md"))).unwrap()
}

#[test]
fn the_tutorial_gives_the_results_that_it_shows() {
    assert!(follow(&page("tutorial")) >= 5);
}

#[test]
fn each_model_opens_with_an_example_that_gives_its_result() {
    for name in ["cumulative", "history", "incremental"] {
        assert_eq!(follow(page(name).split("\n## ").next().unwrap()), 1, "{name}");
    }
}
