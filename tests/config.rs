//! `config.yaml`, `.env` and `hermes config`.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use crate::support::*;

const SECRET: &str = "sk-secret-5f4dcc3b5aa765d6";

fn user_with(config: &str, dotenv: &str) -> Hermes {
    let hermes = Hermes::unconfigured(|_| Reply::text("done"));
    hermes.write(hermes.home.join("config.yaml"), config);
    hermes.write(hermes.home.join(".env"), dotenv);
    fs::set_permissions(hermes.home.join(".env"), fs::Permissions::from_mode(0o600)).unwrap();
    hermes
}

#[track_caller]
fn get(hermes: &Hermes, key: &str) -> Value {
    hermes.json(&["config", "get", key])
}

fn file(hermes: &Hermes, name: &str) -> String {
    hermes.read(hermes.home.join(name))
}

fn utf16(text: &str) -> Vec<u8> {
    [0xfeff].into_iter().chain(text.encode_utf16()).flat_map(u16::to_le_bytes).collect()
}

#[test]
fn loose_types_and_older_names_read_as_their_author_meant() {
    let hermes = user_with("", "");
    for (yaml, key, expected) in [
        ("", "agent.max_turns", json!(90)),
        ("# nothing\n---\n", "terminal.backend", json!("local")),
        ("delegation:\nagent: null\nmodel: ''\nmemory: {}", "delegation.max_iterations", json!(50)),
        ("agent:\n  max_turns: null", "agent.max_turns", json!(90)),
        ("agent:\n  max_turns: \"12\"", "agent.max_turns", json!(12)),
        ("memory:\n  memory_enabled: \"false\"", "memory.memory_enabled", json!(false)),
        ("memory:\n  memory_enabled: off", "memory.memory_enabled", json!(false)),
        ("memory:\n  memory_enabled: No # later", "memory.memory_enabled", json!(false)),
        ("approvals:\n  mode: off", "approvals.mode", json!("off")),
        ("approvals:\n  mode: false", "approvals.mode", json!("off")),
        ("approvals:\n  mode: smart", "approvals.mode", json!("manual")),
        ("approvals:\n  mode: of", "approvals.mode", json!("manual")),
        ("approvals:\n  deny: git push*", "approvals.deny", json!(["git push*"])),
        (
            "agent: {disabled_toolsets: '[web,file]'}",
            "agent.disabled_toolsets",
            json!(["web", "file"]),
        ),
        ("delegation: {max_spawn_depth: 0}", "delegation.max_spawn_depth", json!(1)),
        ("delegation: {model: ' '}", "delegation.model", Value::Null),
        ("model: {default: 4.10}", "model.default", json!("4.10")),
        ("model: bare", "model.default", json!("bare")),
        ("model: {name: old, default: new}", "model.default", json!("new")),
        ("model: {api_base: 'http://a'}\nbase_url: http://b", "model.base_url", json!("http://a")),
        ("max_turns: 7", "agent.max_turns", json!(7)),
        ("\u{feff}agent:\r\n  max_turns: 1_000\r\n", "agent.max_turns", json!(1000)),
        ("x: &x {max_turns: 4}\nagent:\n  <<: *x", "agent.max_turns", json!(4)),
        ("display: {compact: yes}", "display.compact", json!(true)),
    ] {
        hermes.write(hermes.home.join("config.yaml"), yaml);
        assert_eq!(get(&hermes, key), expected, "{yaml}");
    }
    assert!(!hermes.home.join("run").exists(), "a daemon was started");
}

#[test]
fn the_config_wins_over_dotenv_which_wins_over_the_shell() {
    let hermes = user_with(
        "terminal:\n  backend: ssh\nmodel:\n  default: ${FAMILY}-${SIZE}-${UNSET}",
        "TERMINAL_ENV=local\nTERMINAL_TIMEOUT=7\nFAMILY=file\n",
    );
    let get = |key| {
        let shell = [("FAMILY", "shell"), ("SIZE", "big"), ("TERMINAL_TIMEOUT", "9")];
        hermes.command(&["config", "get", key]).envs(shell).run().ok()
    };
    assert_eq!(get("terminal.backend"), "ssh\n");
    assert_eq!(get("terminal.timeout"), "7\n");
    assert_eq!(get("model.default"), "file-big-${UNSET}\n");

    hermes.run(&["config", "set", "terminal.timeout", "30"]).ok();
    hermes.run(&["config", "unset", "terminal.backend"]).ok();
    assert_eq!(file(&hermes, ".env"), "TERMINAL_TIMEOUT=30\nFAMILY=file\n");
}

#[test]
fn dotenv_reaches_the_model_exactly_however_it_was_saved() {
    let hermes = user_with("model: {default: m, base_url: '${URL}', api_key: '${MY_KEY}'}", "");
    let url = hermes.model.url();
    let forms = [
        format!("URL={url} # local\nMY_KEY=sk-a#b\n").into_bytes(),
        format!("export URL='{url}'\r\n  export MY_KEY = \"sk-a#b\" # mine\r\n").into_bytes(),
        format!("\u{feff}MY_KEY=sk-a#b\nURL={url}").into_bytes(),
        utf16(&format!("MY_KEY=sk-a#b\r\nURL={url}\r\n")),
    ];
    for (index, bytes) in forms.iter().enumerate() {
        hermes.write(hermes.home.join(".env"), bytes);
        let goal = format!("form {index}");
        hermes.run(&["-z", &goal]).ok();
        let request = hermes.model.last(&goal);
        assert_eq!((&*request.path, request.key()), ("/v1/chat/completions", Some("sk-a#b")));
        assert_eq!(&fs::read(hermes.home.join(".env")).unwrap(), bytes);
    }
}

#[test]
fn a_broken_file_is_named_with_its_line_and_neither_quoted_nor_changed() {
    for (name, text, line) in [
        ("config.yaml", format!("model:\n  default: m\n  api_key: {SECRET}: x\n"), 3),
        ("config.yaml", format!("model:\n  api_key: *{SECRET}\n"), 2),
        ("config.yaml", format!("agent:\n\n  max_turns: {SECRET}\n"), 3),
        ("config.yaml", format!("model:\n  api_key: {SECRET}\u{430}\n"), 2),
        ("config.yaml", "approvals: {deny: [a]}\nx: 1\napprovals: {}\n".into(), 3),
        ("config.yaml", format!("{SECRET}\n"), 1),
        ("config.yaml", "approvals:\n\u{a0}\u{a0}deny: [a]\n".into(), 2),
        ("config.yaml", "approvals:\n  deny: [\u{201c}a\u{201d}]\n".into(), 2),
        ("config.yaml", "approvals:\n\tdeny: [a]\n".into(), 2),
        (".env", format!("A=1\nOPENAI_API_KEY=\"{SECRET}\nB=2\n"), 2),
        (".env", format!("A=1\r\n\r\n{SECRET}\r\n"), 3),
        (".env", format!("# keys\nOPENAI_API_KEY={SECRET}\u{430}\n"), 2),
        (".env", format!("OPENAI_API_KEY=\u{201c}{SECRET}\u{201d}\n"), 1),
    ] {
        let hermes = user_with("", "");
        hermes.write(hermes.home.join(name), &text);
        for command in [&["config", "get", "model.default"][..], &["config", "check"]] {
            let output = hermes.run(command).exits(1);
            let printed = output.stdout + &output.stderr;
            assert_contains(&printed, &format!("{name}, line {line}:"));
            assert_lacks(&printed, SECRET);
        }
        assert_eq!(file(&hermes, name), text);
    }
}

#[test]
fn a_file_past_a_limit_is_refused() {
    let level = |n: usize| format!("a{n}: &a{n} [{}]\n", format!("*a{}, ", n - 1).repeat(9));
    for (name, text, cause) in [
        ("config.yaml", "#".repeat((1 << 20) + 1), "1 MiB"),
        (".env", "#".repeat((1 << 20) + 1), "1 MiB"),
        ("config.yaml", format!("a: {}{}", "[".repeat(100), "]".repeat(100)), "64 levels"),
        ("config.yaml", format!("a0: &a0 x\n{}", (1..20).map(level).collect::<String>()), "4 MiB"),
        (".env", format!("A=x\n{}", "A=${A}${A}\n".repeat(60)), "4 MiB"),
    ] {
        let hermes = user_with("", "");
        hermes.write(hermes.home.join(name), text);
        assert_contains(&hermes.run(&["config", "get", "model"]).fails(1), cause);
    }
}

#[test]
fn a_config_that_breaks_while_work_runs_keeps_its_deny_rules_and_starts_nothing_new() {
    let gate = Gate::new();
    let held = gate.clone();
    let rules = "approvals:\n  deny: ['touch forbidden*']";
    let hermes = Hermes::with_config(rules, move |request| match request.step() {
        0 => Reply::shell("touch forbidden").after(&held),
        _ => Reply::text("done"),
    });
    let running = hermes.start(&["-z", "first"]);
    gate.wait_reached(1);
    let broken = file(&hermes, "config.yaml") + "agent: [\n";
    hermes.write(hermes.home.join("config.yaml"), &broken);

    assert_contains(&hermes.run(&["-z", "second"]).fails(1), "config.yaml, line");
    assert_contains(&hermes.run(&["config", "set", "agent.max_turns", "5"]).fails(1), "line");
    gate.open();
    running.finish().ok();

    assert_eq!(hermes.model.last("first").last_result()["status"], "blocked");
    assert!(!hermes.project.join("forbidden").exists());
    assert!(hermes.model.requests_of("second").is_empty());
    assert_eq!(file(&hermes, "config.yaml"), broken);
}

#[test]
fn a_new_session_sees_a_change_without_a_restart() {
    let hermes = Hermes::new(|_| Reply::text("done"));
    hermes.run(&["-z", "before"]).ok();
    let pid = hermes.daemon_pid();
    hermes.run(&["config", "set", "model.default", "other"]).ok();
    hermes.run(&["config", "set", "model.api_key", SECRET]).ok();
    hermes.run(&["-z", "after"]).ok();
    let request = hermes.model.last("after");
    assert_eq!((&*request.model, request.key()), ("other", Some(SECRET)));
    assert_eq!(hermes.daemon_pid(), pid);
}

#[test]
fn edits_keep_comments_order_unknown_keys_and_line_ends() {
    let before = "# Mine\nzeta: {keep: 1}  # unknown\nmodel: old # the model\n\nagent:\n    \
                  # Turns\n    max_turns: 5   # few\n    verbose: true\napprovals: # later\n# End\n";
    let after = "# Mine\nzeta: {keep: 1}  # unknown\nmodel: # the model\n  default: old\n  \
                 provider: custom\n\nagent:\n    # Turns\n    max_turns: 7   # few\n    \
                 disabled_toolsets:\n      - web\n      - file\napprovals: # later\n  \
                 mode: \"off\"\n# End\n";
    for newline in ["\n", "\r\n"] {
        let hermes = user_with(&before.replace('\n', newline), "");
        for (key, value) in [
            ("agent.max_turns", "7"),
            ("model.provider", "custom"),
            ("agent.disabled_toolsets", "[web, file]"),
            ("approvals.mode", "off"),
        ] {
            hermes.run(&["config", "set", key, value]).ok();
        }
        hermes.run(&["config", "unset", "agent.verbose"]).ok();
        assert_eq!(file(&hermes, "config.yaml"), after.replace('\n', newline));
    }
}

#[test]
fn a_value_that_does_not_fit_is_refused_and_a_bad_one_can_be_repaired() {
    let text = "agent:\n  max_turns: many\ndisplay:\n  skin: dark\n";
    let hermes = user_with(text, "");
    for (key, value, cause) in [
        ("agent.max_turns", "-1", "whole number"),
        ("memory.memory_enabled", "maybe", "true or false"),
        ("approvals.mode", "of", "`manual` or `off`"),
        ("terminal", "docker", "section"),
        ("display", "plain", "--force"),
        ("display.skin.tone", "x", "not a section"),
        ("a..b", "x", "not a key"),
        ("OPENAI_API_KEY", "sk-\u{430}", "look-alike"),
    ] {
        assert_contains(&hermes.run(&["config", "set", key, value]).fails(1), cause);
    }
    assert_eq!((&*file(&hermes, "config.yaml"), &*file(&hermes, ".env")), (text, ""));
    hermes.run(&["config", "set", "agent.max_turns", "3"]).ok();
    assert_eq!(get(&hermes, "agent.max_turns"), 3);
}

#[test]
fn secrets_go_to_a_private_dotenv_and_show_masks_them() {
    let hermes = Hermes::unconfigured(|_| Reply::text("done"));
    hermes.command(&["config", "set", "openai_api_key"]).run_with_input(format!("{SECRET}\n")).ok();
    hermes.run(&["config", "set", "model.api_key", SECRET]).ok();
    hermes.run(&["config", "set", "model.base_url", "http://host/${OPENAI_API_KEY}"]).ok();
    hermes.run(&["config", "set", "ODD", "a \"b\" #c\\\nD=e"]).ok();

    let mode = fs::metadata(hermes.home.join(".env")).unwrap().permissions().mode();
    assert_eq!(mode & 0o777, 0o600);
    assert_lacks(&file(&hermes, "config.yaml"), SECRET);
    assert_eq!(get(&hermes, "OPENAI_API_KEY"), SECRET);
    assert_eq!(get(&hermes, "model.api_key"), SECRET);
    assert_eq!(get(&hermes, "ODD"), "a \"b\" #c\\\nD=e");

    let inline = format!("mcp_servers:\n  x:\n    headers: {{Authorization: Bearer {SECRET}2}}\n");
    hermes.write(hermes.home.join("config.yaml"), file(&hermes, "config.yaml") + &inline);
    for command in
        [&["config", "show"][..], &["config", "show", "--json"], &["config", "get", "model"]]
    {
        let shown = hermes.run(command).ok();
        assert_contains(&shown, "********");
        assert_lacks(&shown, SECRET);
    }
    hermes.run(&["config", "unset", "model"]).ok();
    hermes.run(&["config", "unset", "OPENAI_API_KEY"]).ok();
    assert_lacks(&file(&hermes, ".env"), SECRET);
}

#[test]
fn names_that_differ_only_in_punctuation_keep_their_own_secrets() {
    let hermes = user_with(
        "providers:\n  a-b: {base_url: 'http://h/v1'}\n  a_b: {base_url: 'http://h/v1'}\n",
        "",
    );
    let secrets = [("providers.a-b.api_key", "first-key"), ("providers.a_b.api_key", "second-key")];
    for (key, secret) in secrets {
        hermes.run(&["config", "set", key, secret]).ok();
    }
    for (key, secret) in secrets {
        assert_eq!(get(&hermes, key), secret);
    }
}

#[test]
fn a_secret_that_contains_another_is_masked_whole() {
    let variables = format!("A_API_KEY={SECRET}\nB_API_KEY={SECRET}-remainder\n");
    let hermes = user_with("model: {base_url: 'http://h/${B_API_KEY}'}\n", &variables);
    let shown = hermes.run(&["config", "get", "model"]).ok();
    assert_contains(&shown, "http://h/********");
    assert_lacks(&shown, "remainder");
}

#[test]
fn get_masks_the_secrets_in_a_list_of_sections() {
    let config = format!("fallback_providers: [{{provider: openai, model: m, api_key: {SECRET}}}]");
    let shown = user_with(&config, "").run(&["config", "get", "fallback_providers"]).ok();
    assert_contains(&shown, "********");
    assert_lacks(&shown, SECRET);
}

#[test]
fn edits_from_many_shells_at_once_are_all_saved() {
    let hermes = user_with("# Mine\n", "");
    let keys: Vec<_> = (0..8).flat_map(|n| [format!("display.k{n}"), format!("K{n}")]).collect();
    let shells: Vec<_> =
        keys.iter().map(|key| hermes.start(&["config", "set", key, "v"])).collect();
    shells.into_iter().for_each(|shell| drop(shell.finish().ok()));
    keys.iter().for_each(|key| assert_eq!(get(&hermes, key), "v"));
}

#[test]
fn an_edit_keeps_a_link_to_a_dotfile_and_its_encoding() {
    let hermes = user_with("", "");
    let (link, dotfile) = (hermes.home.join("config.yaml"), hermes.scratch("dotfile.yaml"));
    fs::write(&dotfile, utf16("model: é\r\n")).unwrap();
    fs::remove_file(&link).unwrap();
    symlink(&dotfile, &link).unwrap();
    hermes.run(&["config", "set", "model", "ü"]).ok();
    assert!(link.is_symlink());
    assert_eq!(fs::read(&dotfile).unwrap(), utf16("model: ü\r\n"));
}

#[test]
fn check_names_misspelt_keys_and_those_without_effect() {
    let hermes = user_with(
        "aprovals: {}\napprovals:\n  timeout: 60\n  mode: of\ndelegation:\n  max_iteratons: 5\n  \
         subagent_auto_approve: true\n  model: ${NOPE}\n_config_version: 33\nmax_turns: 3\n",
        "OPENAI_API_KEY=made-up\n",
    );
    let findings = &hermes.json(&["config", "check"])["findings"];
    let found = findings.items().iter().map(|f| (f["line"].as_u64().unwrap(), f["kind"].text()));
    assert_eq!(
        found.collect::<Vec<_>>(),
        [
            (1, "unknown"),
            (3, "not_acted_on"),
            (4, "bad_value"),
            (6, "unknown"),
            (7, "not_acted_on"),
            (8, "unset_variable")
        ]
    );
    assert_contains(
        &hermes.run(&["config", "check"]).ok(),
        "did you mean `delegation.max_iterations`",
    );
    assert_contains(&hermes.run(&["config", "get", "model.defualt"]).fails(1), "`model.default`");
    assert_contains(
        &hermes.run(&["config", "set", "modle.default", "x"]).exits(0).stderr,
        "`model.default`",
    );
}

#[test]
fn edit_saves_a_valid_draft_and_keeps_an_invalid_one_aside() {
    let hermes = user_with("agent: [\n", "");
    let edit = |editor: &str| hermes.command(&["config", "edit"]).env("EDITOR", editor).run();
    edit("sed -i 's/\\[/{max_turns: 4}/'").ok();
    assert_eq!(get(&hermes, "agent.max_turns"), 4);

    let complaint = edit("sed -i s/4/four/").fails(1);
    assert_eq!(get(&hermes, "agent.max_turns"), 4);
    let draft = complaint.split_once("your edit is in ").unwrap().1.split_once(".\n").unwrap().0;
    assert_contains(&hermes.read(draft), "four");
}

#[test]
fn a_signal_at_the_question_for_a_key_restores_the_terminal() {
    let hermes = user_with("", "");
    let mut terminal = hermes.terminal(&["config", "set", "OPENAI_API_KEY"]);
    terminal.wait_for("Value for");
    terminal.signal(nix::sys::signal::Signal::SIGTERM);
    terminal.exits(130);
    assert_eq!(file(&hermes, ".env"), "");
}

#[test]
fn a_name_with_dots_is_one_part_of_a_key() {
    let hermes = user_with("", "OPENAI_API_KEY=made-up\n");
    let set =
        |key, value| assert_eq!(hermes.run(&["config", "set", key, value]).exits(0).stderr, "");
    set("pricing.gpt-4.1", "{input: 3, output: 15}");
    set("pricing.gpt-4.1.input", "2");
    set("pricing.\"glm-5.2\".output", "4");
    set("terminal.kubernetes_node_selector.kubernetes.io/os", "linux");
    set("providers.\"my.host\".base_url", "http://127.0.0.1:9/v1");
    let prices = get(&hermes, "pricing");
    assert_eq!([&prices["gpt-4.1"]["input"], &prices["glm-5.2"]["output"]], [2, 4]);
    assert_eq!(get(&hermes, "pricing.gpt-4.1.output"), 15);
    assert_eq!(get(&hermes, "terminal.kubernetes_node_selector")["kubernetes.io/os"], "linux");
    assert_eq!(hermes.json(&["config", "check"])["findings"], json!([]));
    hermes.run(&["config", "set", "pricing.gpt-4.1.inptu", "2"]).fails(1);
    for key in ["pricing.gpt-4.1.input", "pricing.glm-5.2"] {
        assert_eq!(hermes.json(&["config", "unset", key])["removed"], true);
        assert_eq!(get(&hermes, key), Value::Null);
    }
    assert_eq!(get(&hermes, "pricing.gpt-4.1")["output"], 15);

    hermes.write(hermes.home.join("config.yaml"), "pricing: {gpt-4.1: {inptu: 2}}");
    assert_contains(&hermes.run(&["config", "check"]).ok(), "inptu` is not a known key");
}

#[test]
fn an_owner_without_a_platform_is_refused() {
    let hermes = user_with("", "");
    assert_contains(
        &hermes.run(&["config", "set", "gateway.owners", "7"]).fails(1),
        "telegram:12345",
    );
    hermes.run(&["config", "set", "gateway.owners", "telegram:7,discord:${ME}"]).ok();
}
