//! Other people's readers and writers, in one Python process that all tests share.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::{LazyLock, Mutex};

use serde_json::{Value, json};

use super::{repository, service};

/// It ends when this process does, and closes its input.
static PYTHON: LazyLock<Mutex<(Child, BufReader<ChildStdout>)>> = LazyLock::new(|| {
    let mut command = Command::new(service("DAYROLL_PYTHON"));
    let mut child = command
        .arg(repository("integration/support/outsiders.py"))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let answers = BufReader::new(child.stdout.take().unwrap());
    Mutex::new((child, answers))
});

/// Calls a function of `outsiders.py`.
#[track_caller]
pub fn python(function: &str, arguments: Value) -> Value {
    let (mut process, mut line) = (PYTHON.lock().unwrap(), String::new());
    writeln!(process.0.stdin.as_mut().unwrap(), "{}", json!([function, arguments])).unwrap();
    process.1.read_line(&mut line).unwrap();
    drop(process);
    let mut answer: Value = serde_json::from_str(&line).expect("Python has ended");
    assert!(answer["error"].is_null(), "{function}: {}", answer["error"].as_str().unwrap());
    answer["result"].take()
}

#[track_caller]
pub fn python_bytes(function: &str, arguments: Value) -> Vec<u8> {
    use base64::Engine;
    base64::prelude::BASE64_STANDARD.decode(python(function, arguments).as_str().unwrap()).unwrap()
}
