//! The examples in `docs/rpc.md`, run as they stand there. They need `socat` and `python3`.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;
use std::sync::mpsc;

use crate::support::*;

/// The page's blocks of code in this language.
fn blocks(language: &str) -> Vec<&'static str> {
    let fenced = include_str!("../../docs/rpc.md").split("```").skip(1).step_by(2);
    fenced.filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n')).collect()
}

/// The page leaves fields out, and its ids of subscriptions are its own.
fn fits(shown: &Value, real: &Value) -> bool {
    match shown {
        Value::Object(fields) => fields.iter().all(|(name, value)| fits(value, &real[name])),
        Value::Number(id) if id.as_u64() > Some(1 << 32) => real.is_u64(),
        _ => shown == real,
    }
}

#[test]
fn the_one_line_lists_subagents() {
    let hermes = Hermes::new(scripted_calls);
    hermes.start_daemon();
    let output = hermes.program("sh").args(["-ec", blocks("sh")[0]]).run().exits(0);
    assert_eq!(output.json()["result"]["subagents"], json!([]));
}

#[test]
fn the_exchange_can_be_pasted_into_socat() {
    const SHOWN_ID: &str = "se-4k7w2m9qxa";
    let hermes = Hermes::new(|_| Reply::text("Hello."));
    let mut shell = hermes.program("sh");
    shell.args(["-ec", blocks("sh")[1]]).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut socat = shell.spawn().unwrap();
    let (mut input, output) = (socat.stdin.take().unwrap(), socat.stdout.take().unwrap());
    let (sender, answers) = mpsc::channel::<Value>();
    std::thread::spawn(move || {
        let lines = BufReader::new(output).lines().map_while(Result::ok);
        lines.filter_map(|line| serde_json::from_str(&line).ok()).try_for_each(|it| sender.send(it))
    });

    let (mut session, mut read) = (None::<String>, Vec::new());
    let lines = Vec::from_iter(blocks("json").into_iter().flat_map(str::lines));
    for line in &lines {
        let line = line.replace("\"/tmp\"", &json!(hermes.project).to_string());
        let shown: Value = serde_json::from_str(&line).unwrap();
        let with_real_id = |session: &Option<String>| {
            line.replace(SHOWN_ID, session.as_deref().unwrap_or_default())
        };
        if shown.get("method").is_some() && shown.get("id").is_some() {
            writeln!(input, "{}", with_real_id(&session)).unwrap();
            continue;
        }
        // A reply and the events that its call caused may come in either order.
        while !read
            .iter()
            .any(|it| fits(&serde_json::from_str(&with_real_id(&session)).unwrap(), it))
        {
            let answer = answers.recv_timeout(deadline());
            let answer = answer.unwrap_or_else(|_| panic!("no {line} among {:#}", json!(read)));
            session = session.or(answer["result"]["session_id"].as_str().map(String::from));
            read.push(answer);
        }
    }
    assert_contains(lines.last().unwrap(), "session_quiet");
    assert_eq!(hermes.model.requests().len(), 1);
    drop(input);
    assert!(socat.wait().unwrap().success());
}

#[test]
fn the_python_client_runs_a_subagent_and_reports_a_refusal() {
    let hermes = Hermes::new(|request| match request.step() {
        0 => Reply::shell("ls | wc -l"),
        _ => Reply::text(format!(
            "There are {} files.",
            request.last_result()["output"].text().trim()
        )),
    });
    hermes.write("a", "");
    hermes.write("b", "");
    let run = |goal| hermes.program("python3").args(["-c", blocks("python")[0], goal]).run();
    assert_eq!(
        run("Count the files").ok(),
        "terminal: ls | wc -l\ncompleted: There are 2 files.\n"
    );
    assert_contains(&run(" ").fails(1), "invalid_params");
}
