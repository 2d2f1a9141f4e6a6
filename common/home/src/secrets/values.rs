//! Which values are worth masking. A placeholder or an ordinary word is no secret, and masking it
//! would garble every text that happens to hold it.

use std::collections::BTreeSet;
use std::path::Path;

use hermes_proto::env::Env;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::shapes;
use crate::parameters::parameters;
use crate::sensitivity::{Sensitivity, sensitivity};

const MIN_LEN: usize = 8;
/// The least length for a value whose variable's name is inconclusive, and for one line of a longer
/// value.
const MIN_UNCERTAIN_LEN: usize = 12;
/// Few real words are longer.
const MAX_WORD_LEN: usize = 14;

/// A value that is made of these words alone is a placeholder.
const PLACEHOLDER_WORDS: &str = "123 1234 12345 123456 a abc abc123 access admin any anything api app \
    auth bar be change changeit changeme cpp db default dev development dummy empty example fake \
    foo goes here in insert is key llama lm local me my na needed no none not null ollama pass \
    passwd password placeholder postgres pw pwd replace required root secret set sk some string \
    studio test the this to todo token unused used user value vllm";
/// As the last word of a name, these say that the value is a secret.
const SECRET_ENDINGS: &str =
    "APIKEY AUTHORIZATION CREDS PASS PASSWD PAT SALT SECRET SECRETKEY TOKEN";
/// A name that ends in `KEY` after one of these words says that the value is a secret.
const KEY_KINDS: &str = "ACCESS API APP AUTH ENCRYPTION LICENSE MASTER PRIVATE ROLE SECRET SIGNING";
/// As the last word of a name, these say that the value is about a secret, or merely looks like one.
const PLAIN_ENDINGS: &str = "ALGORITHM ARN AUDIENCE COMMIT DIGEST DOMAIN EMAIL ENDPOINT HASH HEADER \
    HOST ID ISSUER METHOD MODE NAME PROVIDER REF REGION REV SHA TYPE URI URL USER USERNAME VERSION";

/// A text to mask, and the name that its mask shows.
#[derive(Clone, PartialEq)]
pub struct Secret {
    pub name: String,
    pub value: String,
}

impl Secret {
    /// The texts to mask of a value that is used as a key.
    pub fn known(name: &str, value: &str) -> Vec<Self> {
        let value = value.trim();
        match shapes::url_password(value) {
            Some(password) => Self::known(name, password),
            None if value.contains('\n') => Self::lines(name, value),
            None if is_ordinary(value) => Vec::new(),
            None => Self::spellings(name, value),
        }
    }

    /// The texts to mask of a variable's value, if its name or its content marks it as secret.
    pub fn of_variable(name: &str, value: &str) -> Vec<Self> {
        let (upper, value) = (name.to_ascii_uppercase().replace(['-', '.'], "_"), value.trim());
        let is_secret = match sensitivity(&upper, "") {
            Sensitivity::Credential => true,
            _ if shapes::url_password(value).is_some() => true,
            _ if is_path(value) || is_public(&upper) => false,
            _ if is_secret_name(&upper) => true,
            Sensitivity::Plain => false,
            // Such an address is all that it takes to use the service.
            _ if upper.contains("WEBHOOK") || upper.contains("DSN") => has_random_run(value),
            _ if listed(PLAIN_ENDINGS, last_word(&upper)) => false,
            _ => value.len() >= MIN_UNCERTAIN_LEN && !is_words(value),
        };
        let token =
            value.split_once(' ').filter(|(scheme, _)| listed("Bearer Basic Token", scheme));
        let whole = is_secret.then(|| token.map_or(value, |(_, token)| token));
        // Secrets also appear as parameters, as in `Server=db;Password=…`,
        // `https://host/?user=me&password=…` and `host=db password=…`.
        let after_first_word = value.split_once(' ').map_or("", |(_, rest)| rest);
        let pairs = parameters(value, &[';', '?', '&']).chain(parameters(after_first_word, &[' ']));
        let inner = pairs.filter(|(name, value)| {
            let name = name.trim().to_ascii_uppercase().replace('-', "_");
            !is_path(value) && (is_secret_name(&name) || listed("PWD ACCOUNTKEY", &name))
        });
        whole
            .into_iter()
            .chain(inner.map(|(_, value)| value.trim_matches('\'')))
            .flat_map(|it| Self::known(name, it))
            .collect()
    }

    pub fn of_variables(env: &Env) -> impl Iterator<Item = Self> {
        env.iter().flat_map(|(name, value)| Self::of_variable(name, value))
    }

    /// A `.env` file is where people keep secrets, so there a random value is one under any name.
    pub(super) fn of_dotenv_entry(name: &str, value: &str) -> Vec<Self> {
        let (found, upper) = (Self::of_variable(name, value), name.to_ascii_uppercase());
        let is_plain = listed(PLAIN_ENDINGS, last_word(&upper)) || is_public(&upper);
        let is_token = value.bytes().all(|c| c.is_ascii_alphanumeric() || b"+/=_-".contains(&c));
        let is_random = words(value).any(|word| word.len() >= 20 && has_random_run(word));
        match found.is_empty() && !is_plain && is_token && is_random && !is_path(value) {
            true => Self::known(name, value),
            false => found,
        }
    }

    /// A command may print any one line of a value, such as a private key.
    pub(super) fn lines(name: &str, value: &str) -> Vec<Self> {
        let lines = value.lines().map(str::trim).filter(|line| !line.starts_with("-----"));
        let lines = lines.filter(|line| line.len() >= MIN_UNCERTAIN_LEN && !is_ordinary(line));
        lines.flat_map(|line| Self::spellings(name, line)).collect()
    }

    /// The value as it is, and as shells, JSON, Python and URLs quote it.
    fn spellings(name: &str, value: &str) -> Vec<Self> {
        const IN_URLS: &AsciiSet =
            &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
        let name: String =
            name.chars().filter(|c| c.is_ascii_alphanumeric() || "_-.".contains(*c)).collect();
        let escaped = |marks: &str| {
            let each = value
                .chars()
                .flat_map(|c| marks.contains(c).then_some('\\').into_iter().chain([c]));
            String::from_iter(each)
        };
        let in_ascii = escaped("\\\"")
            .encode_utf16()
            .map(|unit| match u8::try_from(unit) {
                Ok(byte) if byte.is_ascii() => char::from(byte).to_string(),
                _ => format!("\\u{unit:04x}"),
            })
            .collect();
        let in_url = utf8_percent_encode(value, IN_URLS).to_string();
        let others = [
            in_ascii,
            value.replace('\'', r"'\''"),
            in_url.replace("%2F", "/"),
            in_url.replace("%20", "+"),
            in_url,
        ];
        let all = ["", "\"", "\\\"", "\\'", "\\\"$`"].map(escaped).into_iter().chain(others);
        BTreeSet::from_iter(all)
            .into_iter()
            .map(|value| Self { name: name.clone(), value })
            .collect()
    }
}

/// Whether a name in capitals says beyond doubt that its value is a secret.
pub(super) fn is_secret_name(name: &str) -> bool {
    let mut parts = name.rsplit('_');
    let (last, before) = (parts.next().unwrap_or_default(), parts.next());
    listed(SECRET_ENDINGS, last)
        || ["PASSWORD", "PASSPHRASE"].iter().any(|end| last.ends_with(end))
        || (last == "PWD" && before.is_some())
        || (last == "KEY" && before.is_some_and(|kind| listed(KEY_KINDS, kind)))
}

pub(super) fn is_placeholder(value: &str) -> bool {
    let lower = value.to_ascii_lowercase();
    let is_filler = |word: &str| word.bytes().all(|c| c == b'x');
    let is_template = value.starts_with("${")
        || value.starts_with("{{")
        || (value.starts_with('<') && value.ends_with('>'));
    is_template
        || (lower.starts_with("your") && is_words(value))
        || value.bytes().all(|c| c == b'*')
        || words(&lower).all(|word| listed(PLACEHOLDER_WORDS, word) || is_filler(word))
}

fn is_ordinary(value: &str) -> bool {
    let is_counting = "01234567890".contains(value) && value.len() <= MIN_LEN;
    value.len() < MIN_LEN || is_word(value) || is_counting || is_placeholder(value)
}

/// Whether it has a stretch that is neither a word nor a small number.
pub(super) fn has_random_run(value: &str) -> bool {
    let mut runs = value.split(|c: char| !c.is_ascii_alphanumeric());
    runs.any(|run| {
        run.len() >= 16 || (run.len() >= 10 && run.contains(|c: char| c.is_ascii_digit()))
    })
}

pub(super) fn is_words(value: &str) -> bool {
    words(value).all(is_word)
}

fn is_word(text: &str) -> bool {
    let is_cased_as_one =
        text.chars().skip(1).all(char::is_lowercase) || text.chars().all(char::is_uppercase);
    text.chars().count() <= MAX_WORD_LEN && text.chars().all(char::is_alphabetic) && is_cased_as_one
}

fn is_path(value: &str) -> bool {
    let starts_as_one = ["/", "~/", "./", "../"].iter().any(|start| value.starts_with(start));
    starts_as_one && (value.contains('.') || Path::new(value).exists())
}

fn is_public(name: &str) -> bool {
    name.split('_').any(|word| listed("PUBLIC PUBLISHABLE", word)) && !name.contains("SECRET")
}

fn words(value: &str) -> impl Iterator<Item = &str> {
    value.split(['-', '_', '.', ' ', '/']).filter(|word| !word.is_empty())
}

fn last_word(name: &str) -> &str {
    name.rsplit('_').next().unwrap_or_default()
}

fn listed(list: &str, word: &str) -> bool {
    list.split(' ').any(|item| item == word)
}
