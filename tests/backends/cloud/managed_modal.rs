//! The `managed_modal` backend.

use super::*;
use crate::support::cloud::gateway;

fn behind_gateway(hermes: &Hermes, backend: &str) -> BackendTarget {
    let cloud = Cloud::start(hermes, gateway::routes);
    let env = vec![
        ("MODAL_GATEWAY_URL", cloud.url.clone()),
        ("TOOL_GATEWAY_USER_TOKEN", CLOUD_KEY.into()),
    ];
    let target = target(hermes, backend, cloud.store.clone(), env);
    serving(cloud, BackendTarget { lacks: &["streaming", "upload", "input"], ..target })
}

fn managed(hermes: &Hermes) -> BackendTarget {
    behind_gateway(hermes, "managed_modal")
}

conformance!(managed);

#[test]
fn files_outlast_idleness_only_if_persistent() {
    super::files_outlast_idleness_only_if_persistent(managed);
}

#[test]
fn a_bad_key_or_address_is_named() {
    a_bad_key_is_named_and_never_shown(managed, "TOOL_GATEWAY_USER_TOKEN");
    an_unreachable_service_is_an_error(managed, "MODAL_GATEWAY_URL");
}

#[test]
fn a_broken_connection_repeats_nothing() {
    a_lost_answer_makes_nothing_twice(managed, "POST /sandboxes", "POST /execs");
}

#[test]
fn modal_mode_chooses_it() {
    let modal = |hermes: &Hermes| behind_gateway(hermes, "modal");
    for mode in ["auto", "managed"] {
        let fixture =
            BackendFixture::new(modal, &format!("modal_mode: {mode}\nmodal_python: no-python"));
        let refused = fixture.agent().call("terminal", json!({"command": "true", "pty": true}));
        assert_contains(refused["error"].text(), "the managed_modal backend lacks");
    }
    let fixture = BackendFixture::new(modal, "modal_mode: direct\nmodal_python: no-python");
    assert_contains(&fixture.refusal(), "the modal backend needs `no-python`");
    let fixture = BackendFixture::new(modal, "modal_mode: manged\nmodal_python: no-python");
    assert_contains(&fixture.refusal(), "set it to auto, direct or managed");
}

#[test]
fn output_that_is_not_fetched_is_marked() {
    let fixture = BackendFixture::new(managed, "");
    let result = fixture.agent().shell("yes 'a line of output' | head -c $((8 * 1024 * 1024 + 5))");
    let saved = fixture.hermes.read(result["full_output_path"].text());
    assert!(saved.contains("[… 5 bytes were not fetched …]"));
}
