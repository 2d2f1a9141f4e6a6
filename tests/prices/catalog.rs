//! Refreshing the catalogue of models.

use std::sync::Mutex;

use axum::extract::Path;

use super::*;

/// The two public catalogues, as a test changes them.
#[derive(Clone)]
struct CatalogServer {
    url: String,
    prices: Arc<Mutex<String>>,
    asked: Arc<AtomicUsize>,
}

impl CatalogServer {
    fn new() -> Self {
        let abilities = json!({"gpt-90": {
            "litellm_provider": "openai", "mode": "chat", "supports_function_calling": true,
            "supports_reasoning": true, "reasoning_effort_levels": ["medium", "high"],
            "max_output_tokens": 5000, "input_cost_per_token": 1e-3, "output_cost_per_token": 1e-3,
        }});
        let (prices, asked) = (Arc::new(Mutex::new(prices(2.0))), Arc::new(AtomicUsize::new(0)));
        let (text, count) = (prices.clone(), asked.clone());
        let serve = async move |Path(name): Path<String>| {
            count.fetch_add(1, Ordering::SeqCst);
            match name.as_str() {
                "prices" => text.lock().unwrap().clone(),
                "stuck" => std::future::pending().await,
                _ => format!("\u{feff}{abilities}"),
            }
        };
        let url = crate::setup::serve(Router::new().route("/v1/{name}", get(serve)));
        Self { url, prices, asked }
    }

    fn user(&self, prices: &str, rest: &str) -> Hermes {
        let hermes = Hermes::unconfigured(|request| match request.dialect {
            Dialect::Chat => as_told(request),
            _ => Reply::text("hi"),
        });
        let url = &self.url;
        let config = format!(
            "agent: {{reasoning_effort: none}}\n\
             catalog:\n  prices_url: {url}/{prices}\n  abilities_url: {url}/abilities\n{rest}"
        );
        use_provider(&hermes, "openai", &hermes.model.url(), &config);
        hermes
    }
}

/// `now` is the price of a million tokens between an old price and a future one.
fn prices(now: f64) -> String {
    let flat = |usd: f64| json!({"input_mtok": usd, "output_mtok": usd});
    let dated = |date, usd| json!({"constraint": {"start_date": date}, "prices": flat(usd)});
    let periods =
        json!([{"prices": flat(1.0)}, dated("2020-01-01", now), dated("2999-01-01", 9.0)]);
    let model =
        json!({"id": "gpt-90", "match": {"or": [{"equals": "gpt-90-alias"}]}, "prices": periods});
    json!([{"id": "openai", "models": [model]}]).to_string()
}

#[test]
fn an_update_brings_prices_and_abilities_to_a_running_daemon() {
    let hermes = CatalogServer::new().user("prices", "");
    let under_cap = ["-z", "1000", "-m", "gpt-90", "--budget", "usd=5"];
    let error = hermes.run(&under_cap).fails(1);
    assert_contains(&error, "`hermes update`");
    assert_lacks(&error, "input: ");

    assert_eq!(hermes.json(&["update"])["profiles"][0]["catalog_models"], 2);
    assert_eq!(hermes.json(&under_cap)["tokens"]["usd"], 0.00022);
    let body = &hermes.model.last("1000").body;
    assert_eq!(body["max_output_tokens"], 5000);
    assert_eq!(body["reasoning"]["effort"], "medium");
    assert_eq!(cost(&hermes, "gpt-90-alias", "1000"), 0.00022);
    assert_eq!(cost(&hermes, "gpt-4o", "2000"), 0.01375);
}

#[test]
fn a_bad_download_is_an_error_and_changes_nothing() {
    let sources = CatalogServer::new();
    let hermes = sources.user("prices", "");
    hermes.run(&["update"]).ok();
    let file = hermes.home.join("cache/models/catalog.json");
    let saved = hermes.read(&file);
    for (text, cause) in [
        (prices(3.0)[..60].to_owned(), "EOF"),
        ("<html>Sign in</html>".into(), "expected value"),
        (prices(-3.0), "no price"),
        (prices(0.0), "no price"),
        (prices(3.0).replace("2999-01-01", "01/01/2999"), "no date"),
        (" ".repeat(33 << 20), "larger than the limit of 32 MiB"),
    ] {
        *sources.prices.lock().unwrap() = text;
        let error = hermes.run(&["update"]).exits(1).stderr;
        assert_contains(&error, cause);
        assert_contains(&error, "`hermes config unset catalog.prices_url`");
        assert_eq!(hermes.read(&file), saved);
    }
    hermes.run(&["update", "--offline"]).ok();
    hermes.write(&file, &saved[..50]);
    assert_eq!(cost(&hermes, "gpt-4o", "2000"), 0.01375);
}

#[test]
fn the_daemon_refreshes_it_weekly_under_a_cap_in_dollars_and_no_request_waits() {
    let capped = ["-z", "1000", "-m", "gpt-4o", "--budget", "usd=5"];
    let sources = CatalogServer::new();
    sources.user("prices", "  auto_refresh: false").run(&capped).ok();
    let hermes = sources.user("prices", "");
    hermes.run(&capped[..4]).ok();
    assert_eq!(sources.asked.load(Ordering::SeqCst), 0);

    let file = hermes.home.join("cache/models/catalog.json");
    hermes.run(&capped).ok();
    eventually("the catalogue", || file.exists());
    hermes.crash_and_restart();
    hermes.run(&capped).ok();
    assert_eq!(sources.asked.load(Ordering::SeqCst), 2);

    *sources.prices.lock().unwrap() = prices(7.5);
    let long_ago = std::time::SystemTime::now() - std::time::Duration::from_secs(8 * 86_400);
    std::fs::File::open(&file).unwrap().set_modified(long_ago).unwrap();
    hermes.crash_and_restart();
    hermes.run(&capped).ok();
    eventually("the new price", || hermes.read(&file).contains("7.5"));

    sources.user("stuck", "").run(&capped).ok();
}
