//! Finding the `name=value` parameters inside a value, any of which may be a secret.

use crate::config::dotenv;

/// Splits `text` at the separators, and gives the parts that have the form `name=value`.
pub fn parameters<'a>(
    text: &'a str,
    separators: &[char],
) -> impl Iterator<Item = (&'a str, &'a str)> {
    text.split(separators).filter_map(|part| part.split_once('='))
}

/// The parameters of a URL or an option, as in `https://host/mcp?api_key=…` and `--token=…`.
pub fn url_parameters(text: &str) -> impl Iterator<Item = (&str, &str)> {
    parameters(text, &['?', '&']).filter(|(name, _)| dotenv::is_name(name))
}
