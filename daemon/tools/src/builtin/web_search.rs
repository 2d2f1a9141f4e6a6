//! `web_search`, through SearXNG, Brave or Tavily.

mod pacing;

use std::time::Duration;

use anyhow::{Context as _, Result, bail, ensure};
use async_trait::async_trait;
use hermes_core::tool::Output;
use hermes_home::config::{Config, Web};
use hermes_http as http;
use hermes_proto::env::Env;
use hermes_proto::text::one_line;
use reqwest::header::{ACCEPT, CONTENT_TYPE};
use reqwest::{RequestBuilder, StatusCode};
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::{Arguments, Context, Tool, ToolOutcome};

const DEFAULT_RESULTS: u64 = 5;
/// The most that Brave and Tavily give.
const MAX_RESULTS: u64 = 20;
const MAX_QUERY_CHARS: usize = 400;
const MAX_RESPONSE_BYTES: usize = 4 << 20;
const TIMEOUT: Duration = Duration::from_secs(30);

/// The `web_search` tool.
pub struct WebSearch;

#[async_trait]
impl Tool for WebSearch {
    fn name(&self) -> &'static str {
        "web_search"
    }

    fn description(&self) -> &'static str {
        "Search the web."
    }

    fn parameters(&self) -> Value {
        json!({"type": "object", "required": ["query"], "properties": {
            "query": {"type": "string"},
            "limit": {"type": "integer", "minimum": 1},
        }})
    }

    fn preview(&self, arguments: &Arguments) -> String {
        arguments.text("query").to_owned()
    }

    fn read_only(&self) -> bool {
        true
    }

    fn enabled(&self, config: &Config) -> bool {
        SearchService::chosen(&config.web).is_some()
    }

    async fn run(&self, cx: &Context<'_>, arguments: Arguments) -> Result<ToolOutcome> {
        let query = arguments.text("query").trim();
        ensure!(!query.is_empty(), "`query` is empty");
        ensure!(
            query.chars().count() <= MAX_QUERY_CHARS,
            "keep it to {MAX_QUERY_CHARS} characters"
        );
        ensure!(!cx.masker.holds_value(query), "the query holds one of the user's keys");
        let limit = arguments.get("limit").and_then(Value::as_u64).unwrap_or(DEFAULT_RESULTS);
        let service =
            SearchService::chosen(&cx.config.web).context("no search service is set up")?;
        let search = service.search(query, limit.min(MAX_RESULTS), cx.env);
        let found = cx.cancel.run_until_cancelled(search).await.context("stopped")?;
        let found = found.with_context(|| format!("the search with {:?} failed", service.kind))?;
        Ok(Output::json(&json!({"success": true, "data": {"web": found}})).into())
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum SearchProvider {
    Searxng,
    Brave,
    Tavily,
}

#[derive(Clone, Copy)]
struct SearchService<'a> {
    kind: SearchProvider,
    base: &'a str,
    key: &'a str,
}

impl<'a> SearchService<'a> {
    /// The service that the config names, if it is set up. With no name, the first that is set up.
    fn chosen(web: &'a Web) -> Option<Self> {
        let keyed = |kind, base: &'a str, key: &'a Option<String>| {
            key.as_deref().map(|key| Self { kind, base, key })
        };
        let searxng = web.searxng_url.as_deref();
        let searxng = searxng.map(|base| Self { kind: SearchProvider::Searxng, base, key: "" });
        let brave = keyed(SearchProvider::Brave, &web.brave_base_url, &web.brave_api_key);
        let tavily = keyed(SearchProvider::Tavily, &web.tavily_base_url, &web.tavily_api_key);
        let named = web.search_backend.as_ref().or(web.backend.as_ref());
        match named.map(|name| name.to_lowercase()).as_deref() {
            Some("searxng") => searxng,
            Some("brave" | "brave-free") => brave,
            Some("tavily") => tavily,
            _ => searxng.or(brave).or(tavily),
        }
    }

    async fn search(self, query: &str, limit: u64, env: &Env) -> Result<Vec<Value>> {
        let request = self.request(query, limit, env)?.header(ACCEPT, "application/json");
        let response = pacing::send(request.timeout(TIMEOUT)).await?;
        let deadline = Instant::now() + TIMEOUT;
        let status = response.status();
        let body = http::read(response, MAX_RESPONSE_BYTES, deadline).await.bytes;
        if !status.is_success() {
            let said = one_line(&String::from_utf8_lossy(&body), 300);
            bail!("HTTP {}{}: {said}", status.as_u16(), self.advice(status));
        }
        let answer: Value = serde_json::from_slice(&body).context("its answer is not JSON")?;
        let (results, snippet) = match self.kind {
            SearchProvider::Brave => (&answer["web"]["results"], "description"),
            _ => (&answer["results"], "content"),
        };
        let results = results.as_array().map_or(&[][..], Vec::as_slice);
        if let Some(silent @ [_, ..]) = answer["unresponsive_engines"].as_array().map(Vec::as_slice)
            && results.is_empty()
        {
            bail!("its engines did not answer: {}", one_line(&json!(silent).to_string(), 300));
        }
        let text = |value: &Value| {
            let text = value.as_str().unwrap_or_default();
            one_line(
                &if self.kind == SearchProvider::Brave {
                    without_markup(text)
                } else {
                    text.into()
                },
                1000,
            )
        };
        let describe = |(result, position): (&Value, u64)| {
            json!({
                "title": text(&result["title"]), "url": result["url"],
                "description": text(&result[snippet]), "position": position,
            })
        };
        Ok(results
            .iter()
            .filter(|hit| hit["url"].is_string())
            .zip(1..=limit)
            .map(describe)
            .collect())
    }

    fn request(self, query: &str, limit: u64, env: &Env) -> Result<RequestBuilder> {
        let base = self.base.trim_end_matches('/');
        let path = if self.kind == SearchProvider::Brave { "res/v1/web/search" } else { "search" };
        let url = format!("{}/{path}", base.strip_suffix("/search").unwrap_or(base));
        let mut url = http::parse_url(&url).context("its address in the config is wrong")?;
        let client = http::client(&url, env)?.build()?;
        Ok(match self.kind {
            SearchProvider::Searxng => {
                url.query_pairs_mut().extend_pairs([("q", query), ("format", "json")]);
                client.get(url)
            }
            SearchProvider::Brave => {
                url.query_pairs_mut().extend_pairs([("q", query), ("count", &limit.to_string())]);
                client.get(url).header("X-Subscription-Token", self.key)
            }
            SearchProvider::Tavily => {
                let body = json!({"query": query, "max_results": limit, "search_depth": "basic"});
                let request = client.post(url).bearer_auth(self.key);
                request.header(CONTENT_TYPE, "application/json").body(body.to_string())
            }
        })
    }

    fn advice(self, status: StatusCode) -> &'static str {
        match (self.kind, status.as_u16()) {
            (SearchProvider::Searxng, 403) => " (add `json` to search.formats in its settings.yml)",
            (SearchProvider::Searxng, 429) => {
                " (its limiter allows few API calls; do not retry now)"
            }
            (SearchProvider::Brave, 401 | 403) => " (check BRAVE_SEARCH_API_KEY)",
            (SearchProvider::Tavily, 401 | 403) => " (check TAVILY_API_KEY)",
            (_, 429 | 432 | 433) => " (a limit of the plan is reached; do not retry now)",
            _ => "",
        }
    }
}

/// Brave marks the words that match, and escapes the rest as HTML.
fn without_markup(text: &str) -> String {
    let marks = [
        ("<strong>", ""),
        ("</strong>", ""),
        ("&quot;", "\""),
        ("&#x27;", "'"),
        ("&#39;", "'"),
        ("&lt;", "<"),
        ("&gt;", ">"),
        ("&amp;", "&"),
    ];
    marks.iter().fold(text.to_owned(), |text, (mark, plain)| text.replace(mark, plain))
}
