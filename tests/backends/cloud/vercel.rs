//! The `vercel_sandbox` backend.

use super::*;
use crate::support::cloud::{HttpResponse, vercel};

fn vercel(hermes: &Hermes) -> BackendTarget {
    let cloud = Cloud::start(hermes, vercel::routes);
    let env = vec![
        ("VERCEL_SANDBOX_API_URL", cloud.url.clone()),
        ("VERCEL_TOKEN", CLOUD_KEY.into()),
        ("VERCEL_TEAM_ID", vercel::TEAM.into()),
        ("VERCEL_PROJECT_ID", vercel::PROJECT.into()),
    ];
    let target = target(hermes, "vercel_sandbox", cloud.store.clone(), env);
    serving(cloud, target)
}

fn refusal(status: u16, code: &str) -> HttpResponse {
    HttpResponse::Json(status, json!({"error": {"code": code, "message": code}}))
}

conformance!(vercel);

#[test]
fn a_sandbox_has_an_image_unless_a_runtime_is_chosen() {
    for (setting, image, runtime) in [
        ("vercel_image: mine", Some("mine"), None),
        ("vercel_runtime: node22", None, Some("node22")),
    ] {
        let fixture = BackendFixture::new(vercel, setting);
        fixture.agent().output("true");
        let order = &cloud(&fixture).requests("POST /sandboxes")[0].body;
        assert_eq!((order["image"].as_str(), order["runtime"].as_str()), (image, runtime));
        assert_eq!(order["keepLastSnapshots"]["count"], 1);
    }
}

#[test]
fn a_saved_disk_is_not_deleted_for_a_refusal_that_does_not_say_it_has_expired() {
    let fixture = BackendFixture::new(vercel, "");
    let (cloud, mut agent) = (cloud(&fixture), fixture.agent());
    agent.output("echo kept >file");
    let name = cloud.store.list("running").remove(0);
    cloud.store.halt(&name, Some(&name));
    let route = format!("GET /{name}").leak();
    (0..3).for_each(|_| cloud.once(route, |_, _| refusal(410, "sandbox_stopped")));
    assert_contains(agent.shell("true")["error"].text(), "sandbox_stopped");
    assert_eq!(agent.output("cat file"), "kept");
}

#[test]
fn files_outlast_idleness_only_if_persistent() {
    super::files_outlast_idleness_only_if_persistent(vercel);
}

#[test]
fn a_bad_key_or_address_is_named() {
    a_bad_key_is_named_and_never_shown(vercel, "VERCEL_TOKEN");
    an_unreachable_service_is_an_error(vercel, "VERCEL_SANDBOX_API_URL");
    let mut fixture = BackendFixture::new(vercel, "");
    fixture.target.env.retain(|(name, _)| *name != "VERCEL_TEAM_ID");
    assert_contains(&fixture.refusal(), "VERCEL_TEAM_ID is not set");
}

#[test]
fn a_broken_connection_loses_and_repeats_nothing() {
    a_lost_answer_makes_nothing_twice(vercel, "POST /sandboxes", "POST /cmd");
    broken_output_is_resumed(vercel, "POST /cmd", 3);
}

#[test]
fn a_session_is_resumed_once_it_has_stopped_and_is_extended_near_its_end() {
    let fixture = BackendFixture::new(vercel, "");
    let (cloud, mut agent) = (cloud(&fixture), fixture.agent());
    agent.output("echo kept >file");
    assert!(cloud.requests("POST /extend-timeout").is_empty());
    let name = cloud.store.list("running").remove(0);
    cloud.store.halt(&name, Some(&name));
    let route = format!("GET /{name}").leak();
    // The first two find it stopped, and the next two ask for it to be resumed.
    (0..2).for_each(|_| cloud.once(route, |_, usual| usual()));
    cloud.once(route, |_, _| refusal(422, "sandbox_snapshotting"));
    cloud.once(route, |_, usual| {
        let HttpResponse::Json(status, mut body) = usual() else { unreachable!() };
        body["session"]["timeout"] = 100_000.into();
        HttpResponse::Json(status, body)
    });
    assert_eq!(agent.output("cat file"), "kept");
    assert!(cloud.requests("POST /extend-timeout")[0].body["duration"].as_u64() >= Some(500_000));
    assert_eq!(cloud.requests("POST /sandboxes").len(), 1);
}

#[test]
#[ignore = "needs Vercel's SDK: packaging/components/cloud-sdks.sh"]
fn the_vendors_sdk_accepts_the_fake() {
    let fixture = BackendFixture::new(vercel, "");
    let mut node = fixture.hermes.program(component("CLOUD_NODE"));
    node.arg(support_file("vercel_sdk.mjs")).arg(fixture.hermes.scratch("upload"));
    node.envs(fixture.target.env.clone()).env("VERCEL_TOKEN", CLOUD_KEY).env("SDKS", sdks());
    // The SDK then has to fetch the rest of the output, as the daemon would.
    cloud(&fixture).once("POST /cmd", |_, usual| usual().cut(2));
    assert_eq!(node.run().exits(0).stdout, "uploaded é\n");
}
