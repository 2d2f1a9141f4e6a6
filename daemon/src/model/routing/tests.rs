use hermes_proto::config::Config;

use super::*;

const OPENAI_URL: &str = "https://api.openai.com/v1";
const OPENROUTER_URL: &str = "https://openrouter.ai/api/v1";
const KEYS: &str = "OPENAI_API_KEY=oa OPENROUTER_API_KEY=or";

fn settings(yaml: &str, env: &str) -> Settings {
    let env: Env = env.split(' ').filter_map(|pair| pair.split_once('=')).collect();
    Settings { config: Config::parse(yaml, &env).unwrap(), env }
}

fn root(yaml: &str, env: &str) -> Result<Endpoint> {
    Endpoint::for_root(&settings(yaml, env), &Choice::default())
}

#[track_caller]
fn assert_route(endpoint: Result<Endpoint>, url: &str, key: Option<&str>) {
    let endpoint = endpoint.unwrap();
    assert_eq!((endpoint.url.to_string().as_str(), endpoint.key()), (url, key));
}

#[test]
fn a_key_alone_picks_its_provider() {
    assert_route(root("", "OPENAI_API_KEY=oa"), OPENAI_URL, Some("oa"));
    assert_route(root("", KEYS), OPENROUTER_URL, Some("or"));
    assert_route(root("", "OPENAI_API_KEY=sk-or-1"), OPENROUTER_URL, Some("sk-or-1"));
    assert_route(root("model: {api_key: sk-or-1}", KEYS), OPENROUTER_URL, Some("sk-or-1"));
    assert_route(root("model: {provider: OpenAI-API}", KEYS), OPENAI_URL, Some("oa"));
    assert_route(root("", "OPENAI_BASE_URL=http://h/v1/"), "http://h/v1", None);
}

#[test]
fn a_root_has_only_the_key_that_was_given_for_its_url() {
    for (section, env, url, key) in [
        ("base_url: http://h/v1", "", "http://h/v1", None),
        ("base_url: http://h/v1, provider: ollama", "", "http://h/v1", None),
        ("base_url: http://h/v1/chat/completions, api_key: k", "", "http://h/v1", Some("k")),
        ("base_url: http://h/v1, provider: openai", "", "http://h/v1", Some("oa")),
        ("base_url: http://h/v1", "HERMES_INFERENCE_PROVIDER=openai", "http://h/v1", None),
        ("base_url: http://h/v1", "OPENAI_BASE_URL=http://h/v1", "http://h/v1", Some("oa")),
        ("base_url: http://h/v1, api_key: k", "CUSTOM_BASE_URL=http://i", "http://i", None),
        (
            "base_url: https://openrouter.ai/api/v1, provider: openai",
            "",
            OPENROUTER_URL,
            Some("or"),
        ),
        ("base_url: https://api.openai.com/v1, provider: custom", "", OPENAI_URL, Some("oa")),
        ("base_url: http://api.openai.com/v1", "", "http://api.openai.com/v1", None),
        ("base_url: https://api.openai.com.test", "", "https://api.openai.com.test", None),
    ] {
        let yaml = format!("model: {{default: m, {section}}}");
        assert_route(root(&yaml, &format!("{KEYS} {env}")), url, key);
    }
}

#[test]
fn choosing_another_provider_leaves_the_configured_key_and_model_behind() {
    let settings = settings("model: {default: m, base_url: http://h, api_key: k}", KEYS);
    let choice = Choice { model: None, provider: Some("openai".into()) };
    assert_ne!(Endpoint::for_root(&settings, &choice).unwrap().model(), "m");
    assert_route(Endpoint::for_root(&settings, &choice), OPENAI_URL, Some("oa"));
}

#[test]
fn a_child_inherits_the_key_only_with_the_url() {
    for (section, url, key) in [
        ("model: small", "http://h/v1", Some("k")),
        ("api_key: own", "http://h/v1", Some("own")),
        ("base_url: http://h/v1/", "http://h/v1", Some("k")),
        ("base_url: http://i/v1", "http://i/v1", None),
        ("base_url: http://i/v1, provider: openai", "http://i/v1", None),
        ("base_url: http://i/v1, api_key: own", "http://i/v1", Some("own")),
        ("provider: openai", OPENAI_URL, Some("oa")),
    ] {
        let model = "model: {default: m, base_url: http://h/v1, api_key: k}";
        let settings = settings(&format!("{model}\ndelegation: {{{section}}}"), KEYS);
        assert_route(Endpoint::for_child(&settings, &Choice::default(), None), url, key);
    }
}

#[test]
fn a_childs_model_is_its_tasks_then_the_configured_then_its_roots() {
    let root = Choice { model: Some("root".into()), provider: None };
    let model = |yaml, task| Endpoint::for_child(&settings(yaml, KEYS), &root, task).unwrap().model;
    assert_eq!(model("delegation: {model: small}", Some("task")), "task");
    assert_eq!(model("delegation: {model: small}", None), "small");
    assert_eq!(model("model: configured", None), "root");
}

#[test]
fn a_bad_setup_names_its_fix() {
    for (yaml, env, expected) in [
        ("", "", "hermes config set OPENROUTER_API_KEY"),
        ("model: {provider: openrouter}", "OPENAI_API_KEY=oa", "set OPENROUTER_API_KEY"),
        ("model: {provider: opnai}", KEYS, "openrouter, openai, custom"),
        ("model: {provider: vllm}", KEYS, "set model.base_url"),
        ("model: {base_url: http://h}", "", "set model.default"),
        ("model: {base_url: 'localhost:8080'}", "", "model.base_url is not an http"),
        ("model: {api_key: k}", KEYS, "whose key"),
        ("model: {api_mode: bedrock_converse}", KEYS, "api_mode"),
        ("", "OPENAI_API_KEY=sk\u{2011}1", "OPENAI_API_KEY has a non-ASCII"),
        ("", "OPENAI_API_KEY=oa HERMES_STREAM_STALE_TIMEOUT=soon", "seconds"),
    ] {
        let error = root(yaml, env).unwrap_err().to_string();
        assert!(error.contains(expected), "{yaml} {env}: {error}");
    }
}

#[test]
fn secrets_in_a_url_are_sent_but_never_shown() {
    let endpoint = root("model: {default: m, base_url: 'http://u:pw@h/v1?key=pw'}", "").unwrap();
    assert_eq!(endpoint.url.join("x").as_str(), "http://u:pw@h/v1/x?key=pw");
    assert!(!format!("{endpoint:?} {}", endpoint.origin("m")).contains("pw"));
}
