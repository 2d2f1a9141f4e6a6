//! What a Telegram message holds, as text and files.

use serde::Deserialize;
use serde_json::Value;

use crate::frontends::gateway::bot::Attachment;

/// The fields that a message shares with a quotation, and with a reply to another chat.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Content {
    #[serde(alias = "caption")]
    pub text: String,
    #[serde(alias = "caption_entities")]
    entities: Vec<Entity>,
    /// Telegram lists a photo's versions from smallest to largest.
    photo: Vec<File>,
    document: Option<File>,
    audio: Option<File>,
    voice: Option<File>,
    video: Option<File>,
    video_note: Option<File>,
    live_photo: Option<File>,
    location: Value,
    venue: Value,
    contact: Value,
    poll: Value,
    checklist: Value,
    rich_message: Value,
}

/// A marked part of a text. Its offset and length are in UTF-16 units.
#[derive(Deserialize)]
struct Entity {
    offset: usize,
    length: usize,
    url: Option<String>,
}

#[derive(Deserialize)]
struct File {
    file_id: String,
    file_name: Option<String>,
}

impl Content {
    /// The text with its links written out, and the words of what is neither text nor file.
    pub fn words(&self) -> String {
        let mut lines = vec![self.text_with_links()];
        let others = [
            ("Location", if self.venue.is_null() { &self.location } else { &self.venue }),
            ("Contact", &self.contact),
            ("Poll", &self.poll),
            ("Checklist", &self.checklist),
            ("Formatted text", &self.rich_message),
        ];
        for (name, value) in others.into_iter().filter(|(_, value)| !value.is_null()) {
            lines.push(format!("[{name}: {value}]"));
        }
        lines.retain(|line| !line.is_empty());
        lines.join("\n")
    }

    pub fn files(&self) -> Vec<Attachment> {
        let files = [
            (self.photo.last(), "photo.jpg"),
            (self.document.as_ref(), "document"),
            (self.audio.as_ref(), "audio.mp3"),
            (self.voice.as_ref(), "voice.ogg"),
            (self.video.as_ref(), "video.mp4"),
            (self.video_note.as_ref(), "video.mp4"),
            (self.live_photo.as_ref(), "video.mp4"),
        ];
        let attachment = |(file, usual): (Option<&File>, &str)| {
            let File { file_id, file_name } = file?;
            let name = file_name.as_deref().unwrap_or(usual).to_owned();
            Some(Attachment { name, source: file_id.clone() })
        };
        files.into_iter().filter_map(attachment).collect()
    }

    fn text_with_links(&self) -> String {
        let links = self.entities.iter().filter_map(|entity| {
            Some((entity.offset.saturating_add(entity.length), entity.url.as_deref()?))
        });
        let mut links = Vec::from_iter(links);
        links.sort_unstable();
        let (mut links, mut text, mut units) = (links.into_iter().peekable(), String::new(), 0);
        for character in self.text.chars() {
            text.push(character);
            units += character.len_utf16();
            while let Some((_, url)) = links.next_if(|(end, _)| *end <= units) {
                text += &format!(" ({url})");
            }
        }
        text.extend(links.map(|(_, url)| format!(" ({url})")));
        text
    }
}
