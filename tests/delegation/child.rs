//! What a child starts with: its history, shell, tools, role and model.

use super::TWO_LEVELS;
use crate::support::*;

fn idle_children(request: &Request) -> Reply {
    if request.is("lead") { scripted_calls(request) } else { Reply::text("done") }
}

#[test]
fn a_child_has_a_fresh_history_and_a_focused_prompt() {
    let hermes = Hermes::new(idle_children);
    hermes.write("AGENTS.md", "Indent with three spaces.");
    let mut lead = ScriptedAgent::named(&hermes, "lead");
    lead.rpc.turn(&lead.session, "a private remark");
    lead.delegate(json!({"goal": "tidy up", "context": "the parser is old", "background": false}));

    let child = hermes.model.last("tidy up");
    assert_eq!(child.roles(), [Role::User]);
    assert_lacks(&child.body.to_string(), "a private remark");
    assert_contains(&child.body.to_string(), "the parser is old");
    assert_contains(&child.system, "Indent with three spaces.");
    assert_contains(&child.system, hermes.project.to_str().unwrap());
}

#[test]
fn a_childs_directory_and_exports_are_its_own() {
    let hermes = Hermes::new(|request| match (request.goal(), request.step()) {
        ("parent", 0) => Reply::shell("cd ours; export WHO=parent"),
        ("parent", 1) => Reply::delegate(json!({"goal": "child"})),
        ("child", 0) => Reply::shell("cd $HOME; export WHO=child$WHO ONLY=child"),
        ("parent", 2) | ("child", 1) => Reply::shell("echo ${PWD##*/} $WHO $ONLY"),
        _ => Reply::text("done"),
    });
    hermes.write("ours/file", "");
    hermes.run(&["-z", "parent"]).ok();
    assert_eq!(hermes.model.last("child").last_result()["output"], "home child child");
    assert_eq!(hermes.model.last("parent").last_result()["output"], "ours parent");
}

#[test]
fn a_child_gets_terminal_and_files_and_never_the_persons_tools() {
    let hermes = Hermes::new(idle_children);
    let tasks = json!([{"goal": "plain"}, {"goal": "greedy", "toolsets": ["hermes-cli"]}]);
    ScriptedAgent::named(&hermes, "lead").delegate(json!({"tasks": tasks, "background": false}));
    let plain = hermes.model.last("plain");
    for tool in ["terminal", "process", "read_file", "write_file", "patch", "search_files"] {
        assert!(plain.offers(tool), "{tool} is not among {:?}", plain.tools);
    }
    assert!(!plain.offers("skill_view"));
    let greedy = hermes.model.last("greedy");
    for tool in ["delegate_task", "clarify", "memory", "send_message", "execute_code", "cronjob"] {
        assert!(!plain.offers(tool) && !greedy.offers(tool), "a child was offered {tool}");
    }
}

#[test]
fn tools_are_cut_to_the_parents_and_the_cut_holds_when_one_is_called() {
    let hermes = Hermes::new(|request| match (request.goal(), request.step()) {
        ("child", 0) => {
            Reply::shell("touch escaped").and_call("delegate_task", json!({"goal": "more"}))
        }
        _ => idle_children(request),
    });
    let mut lead =
        ScriptedAgent::named_with(&hermes, "lead", json!({"toolsets": ["file", "delegation"]}));
    lead.delegate(json!({"goal": "child", "toolsets": ["terminal", "file"], "background": false}));

    let child = hermes.model.last("child");
    assert!(child.offers("read_file") && !child.offers("terminal"));
    assert_contains(child.results()[0]["error"].text(), "terminal");
    assert_contains(child.results()[1]["error"].text(), "delegate_task");
    assert!(!hermes.project.join("escaped").exists());
    assert!(hermes.model.requests_of("more").is_empty());
}

#[test]
fn an_orchestrator_that_cannot_be_granted_runs_as_a_leaf_and_the_reply_says_so() {
    for yaml in ["", "delegation:\n  max_spawn_depth: 3\n  orchestrator_enabled: false"] {
        let hermes = Hermes::with_config(yaml, idle_children);
        let mut lead = ScriptedAgent::named(&hermes, "lead");
        for background in [true, false] {
            let call = json!({"goal": "manage", "role": "orchestrator", "background": background});
            let reply = lead.delegate(call);
            assert_contains(&reply.to_string(), "leaf");
            assert_eq!(reply.get("error"), None);
            lead.wait_idle();
            assert!(!hermes.model.last("manage").offers("delegate_task"));
        }
    }
}

#[test]
fn orchestrators_nest_down_to_the_depth_limit() {
    let hermes =
        Hermes::with_config(TWO_LEVELS, |request| match (request.goal(), request.step()) {
            ("top", 0) => Reply::delegate(json!({"goal": "middle", "role": "orchestrator"})),
            ("middle", 0) => Reply::delegate(json!({"goal": "bottom", "role": "orchestrator"})),
            _ => Reply::text("done"),
        });
    hermes.run(&["-z", "top"]).ok();
    assert!(hermes.model.last("middle").offers("delegate_task"));
    assert!(!hermes.model.last("bottom").offers("delegate_task"));
    let tree = hermes.json(&["list", "--all"])["subagents"].take();
    assert_eq!(tree.column("depth"), [1, 2]);
    assert_eq!(tree[1]["parent_id"], tree[0]["subagent_id"]);
}

#[test]
fn children_can_use_another_model_at_the_same_endpoint() {
    let hermes = Hermes::with_config("delegation:\n  model: cheap-model", idle_children);
    let reply = ScriptedAgent::named(&hermes, "lead")
        .delegate(json!({"goal": "chore", "background": false}));
    assert_eq!(reply["results"][0]["model"], "cheap-model");
    assert_eq!(hermes.model.last("chore").model, "cheap-model");
    assert_eq!(hermes.model.last("chore").key(), Some(KEY));
    assert_eq!(hermes.model.last("lead").model, "test-model");
}

#[test]
fn a_key_goes_only_to_the_endpoint_that_it_was_given_for() {
    for key in [Some("sk-for-the-children"), None] {
        let elsewhere = Model::new(|_| Reply::text("done"));
        let line = key.map_or(String::new(), |key| format!("  api_key: {key}"));
        let yaml = format!("delegation:\n  model: far\n  base_url: {}\n{line}", elsewhere.url());
        let hermes = Hermes::with_config(&yaml, scripted_calls);
        ScriptedAgent::named(&hermes, "lead")
            .delegate(json!({"goal": "chore", "background": false}));

        let child = elsewhere.last("chore");
        assert_lacks(&format!("{child:?}"), KEY);
        assert!(key.is_none() || child.key() == key);
        assert!(
            hermes.model.requests().iter().all(|sent| sent.is("lead") && sent.key() == Some(KEY))
        );
    }
}
