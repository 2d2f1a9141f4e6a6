//! Giving new lines the file's indentation when the model's differs from it.

use anyhow::{Result, bail};

/// The model's indentation of each line that matched, with the file's.
pub struct Indentation<'a>(Vec<(&'a [u8], &'a [u8])>);

impl<'a> Indentation<'a> {
    pub fn between(typed: &[&'a str], actual: impl Iterator<Item = &'a [u8]>) -> Self {
        let pairs = typed.iter().zip(actual).filter(|(typed, _)| !typed.trim().is_empty());
        let mut pairs: Vec<_> = pairs.map(|(a, b)| (indent(a.as_bytes()), indent(b))).collect();
        pairs.sort_unstable_by_key(|&(typed, actual)| (typed.len(), typed, actual));
        pairs.dedup();
        Self(pairs)
    }

    /// Appends the line as the file would have it.
    pub fn push(&self, line: &str, out: &mut Vec<u8>) -> Result<()> {
        let typed = indent(line.as_bytes());
        if self.0.iter().all(|(typed, actual)| typed == actual) {
            out.extend(line.bytes());
        } else if typed.len() < line.len() {
            // Where indentation carries meaning, a guess would change the program.
            let Some(actual) =
                self.shifted(typed).or_else(|| self.scaled(typed)).or_else(|| self.known(typed))
            else {
                bail!("the indentation differs from the file's in no regular way; copy it exactly");
            };
            out.extend(actual);
            out.extend(&line.as_bytes()[typed.len()..]);
        }
        out.push(b'\n');
        Ok(())
    }

    /// The block as a whole is further in or out.
    fn shifted(&self, line: &[u8]) -> Option<Vec<u8>> {
        let &(typed, actual) = self.0.first()?;
        if let Some(added) = actual.strip_suffix(typed) {
            let regular =
                self.0.iter().all(|&(typed, actual)| actual.strip_suffix(typed) == Some(added));
            return regular.then(|| [added, line].concat());
        }
        let extra = typed.strip_suffix(actual)?;
        let regular =
            self.0.iter().all(|&(typed, actual)| typed.strip_suffix(actual) == Some(extra));
        line.strip_prefix(extra).filter(|_| regular).map(<[u8]>::to_vec)
    }

    /// Each level has another width, as with spaces for tabs.
    fn scaled(&self, line: &[u8]) -> Option<Vec<u8>> {
        let &(typed, actual) = self.0.last()?;
        let (&from, &to) = (typed.first()?, actual.first()?);
        let scale = |indent: &[u8]| {
            let width = indent.len() * actual.len();
            let even = width.is_multiple_of(typed.len()) && indent.iter().all(|&c| c == from);
            even.then(|| vec![to; width / typed.len()])
        };
        let regular =
            self.0.iter().all(|&(typed, actual)| scale(typed).is_some_and(|s| s == actual));
        scale(line).filter(|_| regular)
    }

    /// A line that matched was typed with this very indentation.
    fn known(&self, line: &[u8]) -> Option<Vec<u8>> {
        let mut same = self.0.iter().filter(|(typed, _)| *typed == line);
        same.next().filter(|_| same.next().is_none()).map(|(_, actual)| actual.to_vec())
    }
}

pub fn indent(line: &[u8]) -> &[u8] {
    &line[..line.iter().take_while(|c| matches!(c, b' ' | b'\t')).count()]
}
