//! What a command's redirects write, and what they and its here-documents give it as input.

use hermes_proto::text::head;
use tree_sitter::Node;

use super::rules::Rule;
use super::script::{Analyzer, Stream};
use super::syntax::{HERE_DOCUMENT, HERE_STRING, HereDocument, children};
use super::targets::WriteEffect;
use super::word::Word;

impl Analyzer<'_> {
    /// Checks the redirects, and runs `body` with its input and the arguments that stand among them.
    pub fn redirected(
        &mut self,
        script: &str,
        input: &Stream,
        redirects: &[Node<'_>],
        body: impl FnOnce(&mut Self, &Stream, Vec<Word>) -> Stream,
    ) -> Stream {
        let (mut own_input, mut words, mut written) = (None, Vec::new(), Vec::new());
        for &redirect in redirects {
            let parts =
                children(redirect).into_iter().filter(|part| part.kind() != "file_descriptor");
            let mut parts =
                parts.map(|part| self.word(part, script)).collect::<Vec<_>>().into_iter();
            let target = parts.next().unwrap_or_default();
            words.extend(parts);
            let operator = redirect.children(&mut redirect.walk()).find(|part| !part.is_named());
            match operator.map_or("", |operator| operator.kind()) {
                "<" => {
                    self.note_read(&target.text);
                    own_input = Some(self.input_from(target));
                }
                // The grammar sees a document where we saw none.
                "<<" | "<<-" | "<<<" => self.flag(Rule::Unparsed),
                ">&" if target.text.bytes().all(|byte| byte.is_ascii_digit()) => {}
                operator if operator.contains('>') => {
                    let appends = operator.contains(">>");
                    self.changes(
                        &target.text,
                        if appends { WriteEffect::Touch } else { WriteEffect::Overwrite },
                    );
                    written.push(target.name().to_owned());
                }
                _ => {}
            }
        }
        let printed = body(self, own_input.as_ref().unwrap_or(input), words);
        if printed == Stream::Download {
            self.downloads.extend(written);
        }
        printed
    }

    fn input_from(&mut self, file: Word) -> Stream {
        let number =
            file.text.strip_prefix(HERE_DOCUMENT).and_then(|number| number.parse::<usize>().ok());
        if let Some(document) = number.and_then(|number| self.documents.get(number)) {
            return self.here_document(document.clone());
        }
        match (file.source, file.text.strip_prefix(HERE_STRING)) {
            (Stream::Nothing, Some(text)) => Stream::Text(text.to_owned()),
            (Stream::Nothing, None) => Stream::Local,
            (substituted, _) => substituted,
        }
    }

    /// Unless its delimiter is quoted, bash runs what it has in `$(…)` and in backticks, such as the
    /// commands that a Markdown text quotes.
    fn here_document(&mut self, HereDocument { text, literal }: HereDocument) -> Stream {
        let mut rest = if literal { "" } else { &text };
        while let Some(at) = rest.find(['\\', '`', '$']) {
            let (found, after) = (rest.as_bytes()[at], &rest[at + 1..]);
            let end = match found {
                b'`' => after.find('`'),
                b'$' if after.starts_with('(') && !after.starts_with("((") => {
                    closing_parenthesis(after)
                }
                _ => None,
            };
            rest = match end {
                Some(end) => {
                    let inner = &after[usize::from(found == b'$')..end];
                    self.descend(|analyzer| analyzer.script(inner, &Stream::Nothing));
                    &after[end + 1..]
                }
                None if found == b'\\' => &after[after.ceil_char_boundary(1)..],
                None => after,
            };
        }
        Stream::Text(text)
    }
}

fn closing_parenthesis(text: &str) -> Option<usize> {
    let mut open = 0;
    head(text, 64 << 10).bytes().position(|byte| {
        open += i32::from(byte == b'(') - i32::from(byte == b')');
        open == 0
    })
}
