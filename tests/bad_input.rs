//! Each mistake gets an error that names its cause, and a model's mistake never ends an agent.

use crate::support::*;

#[test]
fn a_wrong_command_line_exits_with_2() {
    let hermes = Hermes::new(|_| Reply::text("done"));
    for args in [
        &["frobnicate"][..],
        &["spawn"],
        &["spawn", "goal", "--role", "boss"],
        &["spawn", "goal", "--max-iterations", "many"],
        &["steer", "sa-1"],
        &["stop"],
        &["wait", "sa-1", "--timeout", "soon"],
        &["list", "--jsno"],
    ] {
        assert!(!hermes.run(args).fails(2).is_empty());
    }
}

#[test]
fn an_unknown_or_ended_id_is_named() {
    let hermes = Hermes::new(|_| Reply::text("done"));
    let ended = hermes.spawn("brief");
    hermes.wait(&ended);
    for args in [
        &["steer", "sa-nobody", "hello"][..],
        &["stop", "sa-nobody"],
        &["wait", "sa-nobody"],
        &["logs", "sa-nobody"],
        &["pause", "sa-nobody"],
        &["resume", "sa-nobody"],
        &["list", "--session", "se-nobody"],
        &["spawn", "goal", "--session", "se-nobody"],
        &["sessions", "show", "se-nobody"],
        &["-z", "hello", "-r", "se-nobody"],
    ] {
        assert_contains(&hermes.run(args).fails(1), "-nobody");
    }
    for args in [&["steer", &ended, "hello"][..], &["stop", &ended], &["pause", &ended]] {
        let error = hermes.run(args).fails(1);
        assert_contains(&error, &ended);
        assert_contains(&error, "ended");
    }
}

#[test]
fn empty_text_and_unknown_names_are_refused_and_leave_nothing_behind() {
    let hermes = Hermes::new(|_| Reply::silence());
    let id = hermes.spawn("endless");
    for (args, cause) in [
        (&["spawn", "fine", " "][..], "goal"),
        (&["steer", &id, ""], "message"),
        (&["-z", ""], "prompt"),
        (&["spawn", "fine", "--toolsets", "lasers"], "lasers"),
        (&["-z", "fine", "-t", "lasers"], "lasers"),
        (&["-z", "fine", "--provider", "acme"], "acme"),
        (&["spawn", "--tasks", "absent.json"], "absent.json"),
    ] {
        let output = hermes.run(args);
        assert!([1, 2].contains(&output.code), "{output:?}");
        assert_contains(&output.stderr, cause);
    }
    assert_ne!(hermes.run(&["stop", ""]).code, 0, "an empty id is a prefix of nothing");
    assert_eq!(hermes.json(&["list", "--all"])["subagents"].column("status"), ["running"]);
    assert_eq!(hermes.json(&["sessions", "list"])["sessions"].column("title"), ["endless"]);
}

#[test]
fn a_missing_directory_is_named() {
    let hermes = Hermes::new(|_| Reply::text("done"));
    let absent = hermes.scratch("absent");
    let error = hermes.rpc().refused("session.create", json!({"cwd": absent}));
    assert_contains(&error.message, absent.to_str().unwrap());

    let script = "mkdir gone && cd gone && rmdir ../gone && exec hermes -z hello";
    assert_contains(&hermes.program("sh").args(["-c", script]).run().fails(1), "director");
}

#[test]
fn with_no_model_set_up_the_error_says_what_to_type() {
    let hermes = Hermes::unconfigured(|_| Reply::text("done"));
    for args in [["-z", "hello"], ["spawn", "hello"]] {
        assert_contains(&hermes.run(&args).fails(1), "OPENROUTER_API_KEY");
    }
}

#[test]
fn a_refused_key_fails_at_once_and_is_not_repeated_in_the_error() {
    let hermes = Hermes::new(|_| Reply::error(401, &format!("Incorrect API key provided: {KEY}")));
    let output = hermes.run(&["-z", "hello"]).exits(1);
    assert_eq!(output.stdout, "");
    assert_contains(&output.stderr, "401");
    assert_lacks(&output.stderr, KEY);
    assert_eq!(hermes.model.requests().len(), 1);
}

#[test]
fn a_server_that_refuses_the_first_connection_is_named() {
    // Bound and not listening: the port refuses connections, and nobody else can take it.
    let port = tokio::net::TcpSocket::new_v4().unwrap();
    port.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let address = port.local_addr().unwrap().to_string();
    let hermes = Hermes::unconfigured(|_| Reply::text("done"));
    let yaml = format!("model:\n  default: any\n  base_url: http://{address}/v1\n");
    hermes.write(hermes.home.join("config.yaml"), yaml);
    assert_contains(&hermes.run(&["-z", "hello"]).fails(1), &address);
}

#[test]
fn a_models_bad_tool_calls_are_results_that_it_reads() {
    let hermes = Hermes::new(|request| match request.step() {
        0 => Reply::call("teleport", json!({}))
            .and_call("terminal", json!({}))
            .and_call("terminal", json!({"command": ["a", "list"]}))
            .and_call("terminal", "{\"command\": \"touch ran")
            .and_call("read_file", json!({"path": "absent.txt"}))
            .and_call("delegate_task", json!({"tasks": 7})),
        _ => Reply::text("recovered"),
    });
    assert_eq!(hermes.run(&["-z", "fumble"]).ok(), "recovered\n");
    let results = hermes.model.last("fumble").results();
    assert_eq!(results.len(), 6);
    assert!(results.iter().all(|result| result["error"].is_string()), "{results:?}");
    assert!(!hermes.project.join("ran").exists());
}
