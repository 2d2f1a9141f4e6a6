//! An editor's prompt, with its links, attached files and pictures, as one text and its images.

use agent_client_protocol_schema::v1 as acp;
use anyhow::{Result, bail};
use hermes_proto::error::Error;
use hermes_proto::image::Image;
use percent_encoding::percent_decode_str;

use crate::view::markdown::fenced;

/// An editor's prompt in the form that the daemon takes.
#[derive(Default)]
pub struct PromptInput {
    pub text: String,
    /// The files that the editor sent along. An `@` in them is no reference.
    pub attached: String,
    pub images: Vec<Image>,
}

pub fn read(blocks: Vec<acp::ContentBlock>) -> Result<PromptInput> {
    use acp::EmbeddedResourceResource::{BlobResourceContents, TextResourceContents};
    let (mut input, mut attached, mut after_text) = (PromptInput::default(), String::new(), false);
    let image = |data: String| Image { name: "".into(), media_type: "".into(), data: data.into() };
    for block in blocks {
        let is_text = matches!(block, acp::ContentBlock::Text(_));
        let words = match block {
            acp::ContentBlock::Text(content) => content.text,
            acp::ContentBlock::ResourceLink(link) => mention(&link.uri),
            acp::ContentBlock::Image(content) => {
                input.images.push(image(content.data));
                continue;
            }
            acp::ContentBlock::Resource(embedded) => match embedded.resource {
                TextResourceContents(file) => {
                    let name = mention(&file.uri);
                    attached +=
                        &format!("\n\n{name}, as the editor has it:\n{}", fenced(&file.text));
                    name
                }
                BlobResourceContents(file) => {
                    if file.mime_type.is_some_and(|kind| kind.starts_with("image/")) {
                        input.images.push(image(file.blob));
                    }
                    mention(&file.uri)
                }
                _ => bail!(Error::invalid("an embedded resource must hold `text` or `blob`")),
            },
            _ => bail!(Error::invalid("a prompt may hold text, links, files and images only")),
        };
        // A file's name stays within its sentence, but is kept apart from the words around it.
        let is_word = |c: char| !c.is_whitespace();
        if input.text.ends_with(is_word) && words.starts_with(is_word) {
            input.text.push(if is_text && after_text { '\n' } else { ' ' });
        }
        input.text += &words;
        after_text = is_text;
    }
    input.attached = attached.trim_start().into();
    if input.text.trim().is_empty() && !input.images.is_empty() {
        input.text = "See the attached image.".into();
    }
    Ok(input)
}

/// Names a local file by the path that the file tools take, followed by its range of lines if it
/// has one.
fn mention(uri: &str) -> String {
    let local =
        uri.strip_prefix("file://").map(|rest| rest.strip_prefix("localhost").unwrap_or(rest));
    let Some(local) = local.filter(|path| path.starts_with('/')) else { return uri.to_owned() };
    let (path, place) = local.split_once('#').unwrap_or((local, ""));
    let path = percent_decode_str(path.split('?').next().unwrap_or(path)).decode_utf8_lossy();
    if place.is_empty() { format!("`{path}`") } else { format!("`{path}` ({place})") }
}
