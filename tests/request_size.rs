//! What the prompt and the tools cost in every request.

use crate::support::*;

#[test]
fn a_first_request_is_at_most_12_kb_for_a_root_and_6_kb_for_a_child() {
    let hermes = Hermes::new(|_| Reply::text("done"));
    hermes.write(hermes.home.join(".env"), "SEARXNG_URL=http://127.0.0.1:1\n");
    hermes.run(&["-z", "the root"]).ok();
    hermes.run(&["spawn", "--wait", "the child"]).ok();
    for (goal, most) in [("the child", 6000), ("the root", 12_000)] {
        let request = hermes.model.last(goal);
        assert!(request.offers("web_search"));
        let size = |value: &Value| value.to_string().len();
        let tools = Vec::from_iter(
            request.tools.iter().zip(request.body["tools"].items().iter().map(size)),
        );
        let account = format!(
            "{goal}: {} bytes; prompt {}, {tools:?}",
            size(&request.body),
            request.system.len()
        );
        println!("{account}");
        assert!(size(&request.body) <= most, "{account}");
    }
}
