//! HTML to Markdown, in a process of its own: a page that is nested deeply enough takes a parser
//! minutes, or overflows its stack, and must not take the daemon with it.

use anyhow::{Context, Result};
use hermes_sys::isolated;
use htmd::element_handler::{HandlerResult, Handlers};
use htmd::options::{BulletListMarker, Options};
use htmd::{Element, HtmlToMarkdown};
use reqwest::Url;
use serde::{Deserialize, Serialize};

pub const TASK: &str = "html";
const CPU_SECONDS: u64 = 10;
const MAX_MARKDOWN_BYTES: usize = 8 << 20;

const NOT_CONTENT: &[&str] =
    &["head", "script", "style", "template", "svg", "iframe", "nav", "select", "dialog"];

/// A web page that was converted to Markdown.
#[derive(Default, Serialize, Deserialize)]
pub struct MarkdownPage {
    pub title: String,
    pub markdown: String,
}

pub async fn to_markdown(html: String, base: &Url) -> Result<MarkdownPage> {
    let document = isolated::run(TASK, &(html, base.as_str())).await?;
    document.context("its HTML is too deeply nested or too intricate")
}

pub fn serve() -> Result<()> {
    isolated::serve(CPU_SECONDS, |(html, base): (String, String)| convert(&html, base.parse()?))
}

fn convert(html: &str, base: Url) -> Result<MarkdownPage> {
    let options = Options {
        bullet_list_marker: BulletListMarker::Dash,
        ul_bullet_spacing: 1,
        ol_number_spacing: 1,
        ..Options::default()
    };
    let builder = || HtmlToMarkdown::builder().scripting_enabled(false);
    let tree = builder().build().html_to_tree(html)?;
    let first = |tag| tree.root().find(|node| node.tag_name() == Some(tag));
    let title = first("title").and_then(|node| Some(node.first_child()?.text()?.to_string()));
    let own_base = first("base").and_then(|node| base.join(&node.attr("href")?).ok());
    let base = own_base.unwrap_or(base);
    let converter = builder()
        .options(options)
        .skip_tags(NOT_CONTENT.to_vec())
        .add_handler(vec!["a"], move |inner: &dyn Handlers, a: &Element| link(inner, a, &base))
        .add_handler(vec!["img"], image)
        .build();
    let markdown = converter.convert(&tree)?;
    Ok(MarkdownPage {
        title: hermes_proto::text::one_line(&title.unwrap_or_default(), 300),
        markdown: hermes_proto::text::head(&markdown, MAX_MARKDOWN_BYTES).to_owned(),
    })
}

/// Writes a link with an absolute address, which a model can pass back as it is.
fn link(inner: &dyn Handlers, element: &Element, base: &Url) -> Option<HandlerResult> {
    let content = inner.walk_children_content(element.node, element.context);
    let href = element.node.attr("href").filter(|href| !href.starts_with('#'));
    let target = href.and_then(|href| base.join(&href).ok());
    let target = target.filter(|url| matches!(url.scheme(), "http" | "https" | "mailto"));
    let text = content.trim();
    Some(match target {
        Some(url) if !text.is_empty() && !element.context.literal => {
            content.replacen(text, &format!("[{text}]({url})"), 1).into()
        }
        _ => content.into(),
    })
}

/// Writes only an image's description, since its address may be a megabyte of data.
fn image(_: &dyn Handlers, element: &Element) -> Option<HandlerResult> {
    let alt = element.node.attr("alt").filter(|alt| !alt.trim().is_empty())?;
    Some(format!("(image: {})", alt.trim()).into())
}
