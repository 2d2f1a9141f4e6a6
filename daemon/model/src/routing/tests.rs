//! Tests of which URL, key, model and dialect the settings lead to.

use hermes_home::config::Config;

use super::*;
use crate::dialect::Dialect;

const OPENAI_URL: &str = "https://api.openai.com/v1";
const OPENROUTER_URL: &str = "https://openrouter.ai/api/v1";
const KEYS: &str = "OPENAI_API_KEY=oa OPENROUTER_API_KEY=or";

fn settings(yaml: &str, env: &str) -> Settings {
    let env: Env = env.split(' ').filter_map(|pair| pair.split_once('=')).collect();
    Settings { config: Config::parse(yaml, &env).unwrap(), env }
}

fn root(yaml: &str, env: &str) -> Result<Endpoint> {
    Endpoint::for_root(&settings(yaml, env), &ModelChoice::default())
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
    let choice = ModelChoice { provider: Some("openai".into()), ..Default::default() };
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
        assert_route(Endpoint::for_child(&settings, &ModelChoice::default(), None), url, key);
    }
}

#[test]
fn a_childs_model_is_its_tasks_then_the_configured_then_its_roots() {
    let root = ModelChoice { model: Some("root".into()), ..Default::default() };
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
        ("model: {provider: opnai}", KEYS, "openrouter, openai, anthropic"),
        ("model: {provider: opnai}", KEYS, "`hermes config set model.provider openai`"),
        ("model: {provider: vertex}", "", "set vertex.project_id"),
        ("model: {provider: bedrock}", "AWS_REGION=eu-west-1", "set AWS_BEARER_TOKEN_BEDROCK"),
        ("{provider: bedrock, bedrock: {region: 'h/'}}", "", "only letters"),
        ("model: {provider: azure}", "AZURE_OPENAI_API_KEY=k", "URL of your resource"),
        ("model: {provider: openai-codex}", "", "set OPENAI_API_KEY"),
        ("", "ANTHROPIC_TOKEN=sk-ant-oat01", "set ANTHROPIC_API_KEY"),
        ("agent: {reasoning_effort: hard}", KEYS, "medium, high"),
        ("{provider: a, providers: {a: {model: m}}}", "", "no `base_url`"),
        ("{provider: a, providers: {a: {url: 'http://h', key_env: K}}}", "", "set K KEY"),
        ("{provider: a, providers: {a: {url: 'http://h', key_env: sk-1}}}", "", "not hold a key"),
        ("providers: {openrouter: {extra_headers: {'a b': c}}}", KEYS, "no header may have"),
        ("", "OPENAI_API_KEY=oa SSL_CERT_FILE=/none.pem", "SSL_CERT_FILE names /none.pem"),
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

#[test]
fn every_known_key_is_a_credential_and_enough_by_itself() {
    use hermes_home::sensitivity::{Sensitivity, sensitivity};
    for row in PROVIDERS {
        for variable in row.key_variables {
            assert_eq!(sensitivity(variable, ""), Sensitivity::Credential, "{variable}");
            let is_shared = (row.id, *variable) == ("alibaba-coding-plan", "DASHSCOPE_API_KEY");
            if row.default_model.is_some() && !is_shared {
                let endpoint = root("", &format!("{variable}=k"));
                assert!(endpoint.as_ref().unwrap().notice().unwrap().contains(variable));
                assert_route(endpoint, row.default_url.unwrap(), Some("k"));
            }
        }
    }
}

#[test]
fn the_dialect_follows_the_mode_then_the_url_then_the_provider() {
    const GOOGLE: &str = "https://generativelanguage.googleapis.com/v1beta";
    let keys = "OPENAI_API_KEY=k ANTHROPIC_API_KEY=k GEMINI_API_KEY=k MINIMAX_API_KEY=k";
    for (section, url) in [
        ("provider: openai", "https://api.openai.com/v1/responses"),
        ("provider: openai, base_url: 'http://h/v1'", "http://h/v1/chat/completions"),
        ("provider: claude", "https://api.anthropic.com/v1/messages"),
        ("provider: claude, base_url: 'http://h/v1/messages'", "http://h/v1/messages"),
        ("provider: minimax", "https://api.minimax.io/anthropic/v1/messages"),
        ("base_url: 'http://h/v1', api_mode: codex_responses", "http://h/v1/responses"),
        ("provider: gemini", &format!("{GOOGLE}/models/a%2Fb:streamGenerateContent?alt=sse")),
        (
            "provider: gemini, api_mode: chat_completions",
            &format!("{GOOGLE}/openai/chat/completions"),
        ),
        (&format!("base_url: '{GOOGLE}/openai/'"), &format!("{GOOGLE}/openai/chat/completions")),
    ] {
        let endpoint = root(&format!("model: {{default: m, {section}}}"), keys).unwrap();
        assert_eq!(endpoint.completion_url("a/b").as_str(), url);
    }
}

#[test]
fn each_cloud_and_plan_gets_its_own_url_and_header() {
    const VERTEX: &str =
        "https://aiplatform.googleapis.com/v1/projects/p/locations/global/publishers";
    const AZURE: &str = "provider: azure, base_url: 'https://r.openai.azure.com'";
    let env = "AWS_BEARER_TOKEN_BEDROCK=k AWS_REGION=eu-west-1 GOOGLE_CLOUD_PROJECT=p \
               AZURE_OPENAI_API_KEY=k KIMI_API_KEY=sk-kimi-1 OPENCODE_ZEN_API_KEY=k";
    for (section, url, headers) in [
        (
            "provider: aws",
            "https://bedrock-mantle.eu-west-1.api.aws/anthropic/v1/messages",
            "authorization",
        ),
        (
            "provider: bedrock, default: qwen.qwen3-32b, api_mode: bedrock_converse, \
             base_url: 'https://bedrock-runtime.us-west-2.amazonaws.com'",
            "https://bedrock-mantle.us-west-2.api.aws/v1/chat/completions",
            "authorization",
        ),
        (
            "provider: vertex, api_key: k, default: google/gemini-3.8-flash",
            &format!("{VERTEX}/google/models/gemini-3.8-flash:streamGenerateContent?alt=sse"),
            "authorization",
        ),
        (
            "provider: vertex, api_key: k, default: claude-opus-5",
            &format!("{VERTEX}/anthropic/models/claude-opus-5:streamRawPredict"),
            "authorization",
        ),
        (
            &format!("{AZURE}, default: mine"),
            "https://r.openai.azure.com/openai/v1/chat/completions",
            "api-key authorization",
        ),
        (
            &format!("{AZURE}, default: gpt-6.2-sol, api_key: eyJ0"),
            "https://r.openai.azure.com/openai/v1/responses",
            "authorization",
        ),
        ("provider: kimi", "https://api.kimi.com/coding/v1/messages", "x-api-key authorization"),
        (
            "provider: opencode_zen, default: gpt-5.5",
            "https://opencode.ai/zen/v1/responses",
            "authorization",
        ),
        (
            "base_url: 'http://h', api_key: k, default: gpt-6.1-sol",
            "http://h/responses",
            "authorization",
        ),
    ] {
        let endpoint = root(&format!("model: {{{section}}}"), env).unwrap();
        assert_eq!(endpoint.completion_url(&endpoint.wire_name(endpoint.model())).as_str(), url);
        let sent = endpoint.headers();
        let names = sent.keys().map(|name| name.as_str()).filter(|name| !name.ends_with("version"));
        assert_eq!(Vec::from_iter(names).join(" "), headers, "{section}");
    }
    let bedrock = root("provider: bedrock", env).unwrap();
    let older = "us.anthropic.claude-haiku-4-5-20251001-v1:0";
    assert_eq!(bedrock.wire_name(older), "anthropic.claude-haiku-4-5");
    assert!(root("provider: vertex", env).unwrap().key_identity().starts_with("gcloud "));
}

#[test]
fn among_several_keys_the_models_name_decides() {
    let keys = "OPENAI_API_KEY=oa ANTHROPIC_API_KEY=an";
    assert_eq!(root("model: claude-opus-5", keys).unwrap().key(), Some("an"));
    assert_eq!(root("model: other", keys).unwrap().key(), Some("oa"));
    let gateway = format!("{keys} OPENAI_BASE_URL=http://h ANTHROPIC_BASE_URL=http://h");
    assert_eq!(root("model: claude-opus-5", &gateway).unwrap().key(), Some("oa"));
    assert_eq!(root("provider: anthropic", &gateway).unwrap().key(), Some("an"));
    assert_route(root("", "HF_TOKEN=hf OPENAI_BASE_URL=http://h"), "http://h", None);
}

#[test]
fn a_named_provider_keeps_its_key_and_options_to_its_own_url() {
    let entries = "providers: {box: {api: 'http://box', keyEnv: BOX, default_model: big, \
        transport: anthropic_messages, context_length: 9000, extra_headers: {a: b}}, \
        twin: {url: 'http://box', model: m}}\n\
        custom_providers: [{name: My Lab, base_url: 'http://lab', apiKey: lab, model: m}]";
    let env = format!("{KEYS} BOX=k");
    let with = |section: &str| root(&format!("{entries}\nmodel: {{{section}}}"), &env);
    let own = with("provider: box").unwrap();
    assert_eq!((own.key(), own.model(), own.dialect), (Some("k"), "big", Dialect::Messages));
    assert_eq!((own.context_length(), own.extra_headers.len()), (9000, 1));
    assert_route(with("base_url: 'http://lab'"), "http://lab", Some("lab"));
    assert_route(with("base_url: 'http://box', default: m"), "http://box", None);
    let work = format!("providers: {{work: {{url: '{OPENAI_URL}', api_key: work}}}}");
    assert_route(root(&work, "OPENAI_API_KEY=oa"), OPENAI_URL, Some("oa"));
    assert_route(with("provider: twin"), "http://box", None);
    assert_route(with("provider: 'custom:my-lab'"), "http://lab", Some("lab"));

    let away = "provider: box\ndelegation: {provider: box, base_url: 'http://i'}";
    let child = Endpoint::for_child(
        &settings(&format!("{entries}\n{away}"), &env),
        &ModelChoice::default(),
        None,
    );
    assert!(child.as_ref().unwrap().extra_headers.is_empty());
    assert_route(child, "http://i", None);
}

#[test]
fn a_fallback_has_its_own_key_and_a_broken_one_spoils_no_other() {
    let yaml = "model: {default: m, base_url: 'http://h', api_key: k}\n\
        fallback_providers: [{provider: anthropic}, {provider: custom, base_url: 'http://i', model: m}]\n\
        fallback_model: {provider: openai, model: small}";
    let settings = settings(yaml, KEYS);
    let mut fallbacks = Endpoint::fallbacks(&settings);
    assert!(format!("{:#}", fallbacks.next().unwrap().unwrap_err()).contains("ANTHROPIC_API_KEY"));
    assert_route(fallbacks.next().unwrap(), "http://i", None);
    assert_route(fallbacks.next().unwrap(), OPENAI_URL, Some("oa"));
}

#[test]
fn a_default_cap_stays_within_what_the_model_can_write() {
    for (section, cap) in [
        ("provider: openai, default: gpt-4o-2024-05-13", 4096),
        ("provider: openai, default: gpt-4o-2024-05-13, max_tokens: 5000", 5000),
        ("provider: openai, default: gpt-5", 16_384),
        ("provider: minimax, default: MiniMax-M2.5", 8192),
        ("provider: anthropic, default: claude-3-haiku-20240307", 4096),
    ] {
        let endpoint = root(&format!("model: {{{section}, api_key: k}}"), "").unwrap();
        assert_eq!(endpoint.max_output(1000, 0), cap, "{section}");
    }
}
