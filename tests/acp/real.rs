//! ACP against third-party code: the `acpx` client, and the protocol's own schema.

use super::editor::SCHEMA;
use crate::support::*;

#[test]
#[ignore = "needs acpx; run packaging/components/acp.sh"]
fn acpx_drives_a_prompt_and_answers_its_permission_request() {
    let [node, acpx] = ["TEST_NODE", "TEST_ACPX"].map(|name| std::env::var(name).expect(name));
    for (flag, is_kept) in [("--deny-all", true), ("--approve-all", false)] {
        let hermes = Hermes::new(|request| match request.step() {
            0 => Reply::shell("rm -r build"),
            _ => Reply::text("that is settled"),
        });
        hermes.write("build/a", "");
        let mut command = hermes.program(&node);
        let output = command.args([&acpx, "--agent", "hermes acp", flag, "exec", "tidy up"]).run();
        assert_contains(&output.stdout, "rm -r build");
        assert_contains(&output.stdout, "that is settled");
        assert!(is_kept || output.code == 0, "{output:?}");
        assert_eq!(hermes.project.join("build").exists(), is_kept, "{output:?}");
    }
}

/// With the schema named, every other test of `acp` checks each message that it reads.
#[test]
#[ignore = "needs the ACP schema; run packaging/components/acp.sh"]
fn the_schema_is_in_force_and_refuses_a_wrong_message() {
    let schema = SCHEMA.as_ref().expect("TEST_ACP_SCHEMA");
    for (status, is_valid) in [("failed", true), ("cancelled", false)] {
        let update =
            json!({"sessionUpdate": "tool_call_update", "toolCallId": "a", "status": status});
        let message =
            json!({"method": "session/update", "params": {"sessionId": "s", "update": update}});
        assert_eq!(schema.check(&message, None).is_ok(), is_valid);
    }
}
